"""The java driver: the exec driver, with the host's JVM as the command."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from shutil import which

from trimtab_agent.core.driver import Launch, TaskError
from trimtab_agent.drivers.exec.driver import ExecDriver, run_probe
from trimtab_shared.config.plugins import ExecPluginConfig
from trimtab_shared.model.drivers.exec import JavaTaskConfig


class JavaDriver(ExecDriver):
    name = "java"

    @property
    def settings(self) -> ExecPluginConfig:
        return self.config.plugin.java.config

    def probe(self) -> Mapping[str, str]:
        java = _java()
        attributes = dict(super().probe())
        if found := re.search(r'version "([^"]+)".*\n(.*)\n(.*)', self._version_of(java)):
            names = (f"driver.java.{name}" for name in ("version", "runtime", "vm"))
            attributes |= zip(names, found.groups(), strict=True)
        return attributes

    def _version_of(self, java: Path) -> str:
        """What `java -version` prints.

        It is remembered, since a JVM starts slowly on a busy host, and an agent that joined without
        the version would lose the tasks that have a constraint on it.
        """
        remembered = self.config.client_state_dir / "java-version"
        identity = f"{java} {java.stat().st_mtime_ns}\n"
        with suppress(OSError, ValueError):
            if (text := remembered.read_text()).startswith(identity):
                return text.removeprefix(identity)
        output = run_probe(str(java), "-version")
        with suppress(OSError):
            (new := remembered.with_suffix(".new")).write_text(identity + output)
            new.replace(remembered)
        return output

    def command(self, launch: Launch) -> tuple[Sequence[str], Sequence[Path]]:
        config, java = launch.config, _java()
        assert isinstance(config, JavaTaskConfig)
        words = [str(java), *config.jvm_options]
        if config.class_path:
            words += ["-cp", config.class_path]
        if config.jar_path:
            words += ["-jar", config.jar_path]
        if config.main_class:
            words.append(config.main_class)
        # The JVM may be installed outside the directories that a task sees, such as in /opt.
        home = java.parent.parent
        return (*words, *config.args), [home] if (home / "lib/jvm.cfg").is_file() else []


def _java() -> Path:
    if (found := which("java")) is None:
        raise TaskError("There is no java on the agent's PATH")
    return Path(found).resolve()
