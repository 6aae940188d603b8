"""Workload identities, Vault tokens and secrets. An agent imports this only when it needs it."""
