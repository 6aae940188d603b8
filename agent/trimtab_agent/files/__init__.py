"""An allocation's files as others get them: its logs, its directory and its disk."""

from trimtab_agent.files.disk import export_disk, import_disk, take_over_disk
from trimtab_agent.files.serving import serve

__all__ = ["export_disk", "import_disk", "serve", "take_over_disk"]
