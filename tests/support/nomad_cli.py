"""The real `nomad` command, pointed at a test's cluster."""

import copy

from tests.support.programs import require_program


def with_nomad_cli(cluster):
    """The same cluster, but its `cli`, and commands `started` on it, are Nomad's."""
    view = copy.copy(cluster)
    view.program = (require_program("nomad"),)
    view.env = {"NOMAD_ADDR": cluster.api.url, "CHECKPOINT_DISABLE": "1"}
    return view
