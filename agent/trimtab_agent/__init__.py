"""The agent, which runs the allocations that the server assigns to one node."""
