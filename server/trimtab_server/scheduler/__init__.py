"""The scheduler: state, time and a seed go in, and changes to a draft come out.

`schedule` is the way in. `reconcile` decides what a job lacks, `place` finds it a node by `fit` and
`cost`, and `make_room` and `preempt` clear one where none is free. `rebalance` plans moves by the
same fit and cost, and `moves` carries out every move, whoever asked for it.
"""
