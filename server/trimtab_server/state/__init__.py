"""The cluster in memory, and the changes that alter it.

Records are immutable. The only way to change a `State` is a `Draft`, which is always undone: what
is left of it is a `Plan`, and the one writer applies that once it is on disk.
"""
