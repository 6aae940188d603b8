"""The cluster in memory, and the changes that alter it.

Records are immutable. The only way to change a `State` is a `Transaction`, which is always undone.
What is left of it is a `ChangeSet`, and the one writer applies that once it is on disk.
"""
