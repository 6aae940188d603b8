"""Leading and following. A single server runs the same code, and always wins its election."""
