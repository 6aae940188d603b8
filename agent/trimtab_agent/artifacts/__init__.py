"""The `artifact` block: files fetched into a task's directory before it starts."""

from trimtab_agent.artifacts.errors import ArtifactError
from trimtab_agent.artifacts.fetching import fetch

__all__ = ["ArtifactError", "fetch"]
