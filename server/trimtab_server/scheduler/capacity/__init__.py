"""How many nodes to add, and which to remove. Both are found by trial, on a snapshot."""
