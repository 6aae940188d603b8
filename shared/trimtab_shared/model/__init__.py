"""The records that describe jobs, nodes and allocations."""
