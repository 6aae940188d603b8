"""More people may read events and logs than variables."""

import json

from tests.support import wait_for
from tests.support.jobs import NO_RESTART, shell_job

TEMPLATE = """
env { INDIRECT = "${OTHER}" }
template {
  data        = <<END
{{ with nomadVar "nomad/jobs" }}WORD={{ .word }}
OTHER={{ .other }}{{ end }}
UNUSED=executable
END
  destination = "secrets/env"
  env         = true
}
"""


def test_an_error_names_a_templates_variable_and_hides_its_value(cluster):
    cluster.add_server()
    cluster.add_agent()
    cluster.api.put("/v1/var/nomad/jobs", {"Items": {"word": "sesame", "other": "sesame-seed"}})
    once = NO_RESTART + "reschedule { attempts = 0 }"
    job = shell_job("login", type="batch", group=once, task=TEMPLATE)
    cluster.submit(job.replace("/bin/sh", "login ${WORD} ${INDIRECT}"))
    (failed,) = wait_for(lambda: cluster.allocations("login", "failed"))
    events = json.dumps(failed["TaskStates"])
    assert r"no executable file \"login ${WORD} ${OTHER}\"" in events
    assert "sesame" not in events

    cluster.submit(job.replace('"login"', '"loud"').replace("/bin/sh", "login $${upper(WORD)}"))
    (failed,) = wait_for(lambda: cluster.allocations("loud", "failed"))
    events = json.dumps(failed["TaskStates"])
    assert (r"\"login ${...}\"" in events, "SESAME" in events) == (True, False)
