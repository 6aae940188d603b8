"""A way to run a shell script under each driver, for the tests that every driver must pass.

To add a driver, give it a fixture and an entry in `DRIVERS`.
"""

import json
import os
import subprocess
from base64 import b64encode
from dataclasses import dataclass

import pytest

from tests.support.programs import require_program

DRIVERS = ("docker", "exec", "java", "podman", "raw_exec")

# It runs its argument as a script, and passes on SIGTERM and the exit code.
_JAVA_SHELL = """
public class Shell {
    public static void main(String[] args) throws Exception {
        Process shell = new ProcessBuilder("/bin/sh", "-c", args[0]).inheritIO().start();
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            shell.destroy();
            Runtime.getRuntime().halt(shell.onExit().join().exitValue());
        }));
        shell.waitFor();
    }
}
"""
_SMALL_JVM = ["-Xmx8m", "-Xint", "-XX:+UseSerialGC", "-XX:-UsePerfData"]

_JOB = """
job "{name}" {{
  type = "{type}"
  group "main" {{
    restart {{
      attempts = 0
      mode     = "fail"
    }}
    reschedule {{
      attempts  = 0
      unlimited = false
    }}
    {group}
    task "main" {{
      driver      = "{driver}"
      kill_signal = "SIGTERM"
      config {{
        {command}
        {config}
      }}
      resources {{
        {cpu}
        memory = 64
      }}
      {task}
    }}
  }}
}}
"""


@dataclass
class ScriptRunner:
    name: str
    settings: str  # the task's config, but for `args`
    args: tuple[str, ...] = ("-c",)  # those before the script
    task: str = ""
    isolated: bool = True

    def job(self, name, script, *, type="service", task="", **parts):
        return _JOB.format(
            name=name,
            type=type,
            driver=self.name,
            command=f"{self.settings}\nargs = {json.dumps([*self.args, script])}",
            task=f"{self.task}\n{task}",
            **{"group": "", "config": "", "cpu": "cpu = 20"} | parts,
        )


def require_root():
    if os.geteuid() != 0:
        pytest.skip("needs root, to make cgroups and namespaces")


def docker_runner(image):
    return ScriptRunner("docker", f'image = "{image}"\ninit = true\ncommand = "/bin/sh"')


def podman_runner(image):
    return ScriptRunner("podman", f'image = "{image}"\ninit = true\ncommand = "/bin/sh"')


def exec_runner():
    require_program("bwrap")
    return ScriptRunner("exec", 'command = "/bin/sh"')


def raw_exec_runner():
    return ScriptRunner("raw_exec", 'command = "/bin/sh"', isolated=False)


def java_runner(directory):
    """Its class reaches the task through a template, as an artifact would need a web server."""
    require_program("bwrap")
    (directory / "Shell.java").write_text(_JAVA_SHELL)
    subprocess.run([require_program("javac"), "Shell.java"], cwd=directory, check=True)
    encoded = b64encode((directory / "Shell.class").read_bytes()).decode()
    data = json.dumps(f'{{{{ base64Decode "{encoded}" }}}}')
    return ScriptRunner(
        "java",
        f'class = "Shell"\nclass_path = "local"\njvm_options = {json.dumps(_SMALL_JVM)}',
        args=(),
        task=f'template {{\n destination = "local/Shell.class"\n data = {data}\n }}',
    )
