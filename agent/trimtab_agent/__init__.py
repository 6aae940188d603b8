"""The agent: it runs one host's share of the work."""
