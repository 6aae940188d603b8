"""One container that acts as a machine, with systemd and Docker inside."""

import shlex
import subprocess

from tests.support import wait_for

_CUT = "PREROUTING -t raw -i eth+ -j DROP"


class Machine:
    timeout = 300  # seconds, for a script

    def __init__(self, container):
        self.container = container
        self.name = container.attrs["Config"]["Hostname"]

    def __repr__(self):
        return self.name

    @property
    def address(self):
        self.container.reload()
        (network,) = self.container.attrs["NetworkSettings"]["Networks"].values()
        return network["IPAddress"]

    @property
    def is_on(self):
        self.container.reload()
        return self.container.status == "running"

    def run(self, script, *, input=b"", check=True, **env):
        """Run a bash script as root in /root, and give all that it printed."""
        __tracebackhide__ = True
        variables = [f"{name}={value}" for name, value in env.items()]
        shell = ["bash", "-e", "-o", "pipefail", "-c", script]
        done = subprocess.run(
            self._command(["env", *variables, *shell]),
            input=input,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=self.timeout,
        )
        said = done.stdout.decode(errors="replace").strip()
        assert not (check and done.returncode), (
            f"{self}: {script}\n{done.returncode}: {said[-2000:]}"
        )
        return said

    def write(self, path, content):
        content = content.encode() if isinstance(content, str) else content
        self.run(f"install -D -m 644 /dev/stdin {shlex.quote(path)}", input=content)

    def show(self, unit, property):
        return self.run(f"systemctl show --value --property={property} {unit}")

    def override(self, unit, setting):
        """Change a line of a service until the next boot. A running one needs a restart."""
        name = setting.partition("=")[0]
        self.write(f"/run/systemd/system/{unit}.service.d/{name}.conf", f"[Service]\n{setting}\n")
        self.run("systemctl daemon-reload")

    def journal(self, *options):
        return self.run(shlex.join(["journalctl", "--no-pager", "--quiet", *options]))

    def containers(self, *options):
        return set(self.run(shlex.join(["docker", "ps", "-q", "--no-trunc", *options])).split())

    def pids(self, command):
        """The processes with exactly this command line."""
        return set(self.run(f"pgrep -xf {shlex.quote(command)} || [ $? = 1 ]").split())

    def wait_booted(self):
        wait_for(lambda: self.run("systemctl is-active multi-user.target"), timeout=180)

    def power_off(self):
        """Shut the machine down as an operator would, and wait until it is off."""
        self.run("systemctl poweroff --no-block", check=False)  # the shutdown may end this shell
        wait_for(lambda: not self.is_on, f"{self} to be off", timeout=180)

    def power_on(self):
        self.container.start()
        self.wait_booted()

    def cut_off(self):
        """Drop every packet that the network sends to this machine."""
        self.run(f"iptables -I {_CUT}")

    def heal(self):
        self.run(f"iptables -D {_CUT}")

    def _command(self, words):
        """The command that runs `words` on the machine."""
        return ["docker", "exec", "-i", "--workdir=/root", self.container.id, *words]
