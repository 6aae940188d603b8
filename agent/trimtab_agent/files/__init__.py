"""Access to an allocation's files: reading its logs and directory, and moving its disk."""

from trimtab_agent.files.disk import export_disk, import_disk, take_over_disk
from trimtab_agent.files.serving import serve

__all__ = ["export_disk", "import_disk", "serve", "take_over_disk"]
