"""How many nodes to add, and which to remove. Both are found by trial, on a copy of the state."""

from trimtab_server.scheduler.capacity.assess import assess, records_to_assess

__all__ = ["assess", "records_to_assess"]
