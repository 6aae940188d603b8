"""The scheduler: it takes the state, the time and a seed, and makes changes in a transaction.

`schedule` is the entry point. `queue` decides which jobs to schedule next, `reconcile` decides
which allocations a job lacks, and `placement` finds nodes for them, with moves or evictions if
needed. `rebalance` plans moves by the same filters and cost. `explain` and `capacity` answer
questions by running the scheduler on a snapshot.
"""
