"""The scheduler: state, time and a seed go in, and changes to a transaction come out.

`schedule` is the way in. `queue` knows which jobs to look at next, `reconcile` decides what a job
lacks, and `placement` finds it a node, by moves or evictions if need be. `rebalance` plans moves by
the same fit and cost. `explain` and `capacity` answer questions by running all this on a snapshot.
"""
