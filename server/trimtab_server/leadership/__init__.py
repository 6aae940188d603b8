"""Leading and following. A server with a store of its own goes the same way, and always wins."""
