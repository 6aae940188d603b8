"""The real control plane and the real agent logic, on a virtual clock, from a seed."""
