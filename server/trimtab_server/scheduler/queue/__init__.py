"""Which jobs and drains to look at, and in which order."""
