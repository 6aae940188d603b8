"""The cluster in memory, and the changes that alter it.

Records are immutable. Changes are made in a `Transaction`, which is always rolled back. It leaves a
`ChangeSet`, which the writer applies to the `State` once it is on disk.
"""
