"""The jobs that the fleet runs. Each registers a service of its own name."""

from tests.hosts import registry
from tests.support.jobs import HTTP_PORT, NO_RESTART, shell_job

WEB_COUNT = 6
WARM_UP = 3  # seconds that the system job takes to pass its check
PLAIN_COMMAND = "sleep 86400"

_CHECKED_SERVICE = """
service {{
  name     = "{name}"
  provider = "nomad"
  port     = "http"
  check {{
    type     = "http"
    path     = "/"
    interval = "1s"
    timeout  = "10s"
  }}
}}
"""
_QUICK_RESTART = 'restart {\n attempts = 5\n delay = "1s"\n }\n'
_GENTLE_MOVES = """
shutdown_delay = "4s"
update {
  min_healthy_time = "1s"
}
migrate {
  max_parallel     = 2
  min_healthy_time = "1s"
}
"""


def _login(password=registry.PASSWORD):
    return f'auth {{\n username = "{registry.USER}"\n password = "{password}"\n }}\n'


def _server(name, *, first="", group="", **parts):
    script = f'{first}echo ok > /local/index.html; exec httpd -f -h /local -p "$NOMAD_PORT_http"'
    return shell_job(
        name,
        script,
        image=registry.IMAGE,
        config=_login() + 'ports = ["http"]',
        group=HTTP_PORT + _CHECKED_SERVICE.format(name=name) + _QUICK_RESTART + group,
        **parts,
    )


def puller(name, image=registry.IMAGE, password=registry.PASSWORD):
    """A job that needs a pull, and is not retried."""
    config = _login(password) + "force_pull = true"
    group = NO_RESTART + "reschedule {\n attempts = 0\n unlimited = false\n }\n"
    return shell_job(name, "true", type="batch", image=image, config=config, group=group)


WEB = _server("web", count=WEB_COUNT, group=_GENTLE_MOVES)
PROXY = _server("proxy", type="system", first=f"sleep {WARM_UP}; ")
PLAIN = shell_job(
    "plain",
    f"exec {PLAIN_COMMAND}",
    type="system",
    group=_QUICK_RESTART + 'service {\n name = "plain"\n provider = "nomad"\n }\n',
)
