"""Where a process takes its config from, at its start and again on SIGHUP."""

import sys
from collections.abc import Sequence
from pathlib import Path

from trimtab_cli.errors import CliError
from trimtab_shared.config.checks import find_start_errors
from trimtab_shared.config.decode import Values, merge, setting
from trimtab_shared.config.loader import ConfigError, Loaded, load_config

FlagSetting = tuple[str, str, object]  # a flag's name, the key that it sets, and the value


class ConfigSources:
    def __init__(
        self,
        paths: Sequence[Path],
        flags: Sequence[FlagSetting] = (),
        defaults: Values | None = None,
    ) -> None:
        self._paths = paths
        self._defaults = defaults
        self._flags: Values = {}
        for name, key, value in flags:
            try:
                self._flags = merge(self._flags, setting(key, value))
            except ValueError as error:
                raise CliError(f"{name}: {error}") from None

    def load(self, *, whole: bool = True) -> Loaded:
        """Load the config, or raise CliError. With `whole`, it must be complete enough to start."""
        try:
            loaded = load_config(self._paths, defaults=self._defaults, flags=self._flags)
        except ConfigError as error:
            # A string in the quoted line may be a secret, which a log must not get.
            cause, _, quoted = str(error).partition("\n")
            shown = sys.stderr.isatty() or '"' not in quoted
            raise CliError(str(error) if shown else cause) from None
        if whole and (gaps := list(find_start_errors(loaded.config))):
            raise CliError(" ".join(gaps))
        return loaded


def dev_defaults(data_dir: str) -> Values:
    """Return the config values that `-dev` sets. Files and flags override them."""
    return {
        "data_dir": data_dir,
        "server": {"enabled": True},
        "client": {"enabled": True, "network_interface": "lo"},
        "plugin": {"raw_exec": {"config": {"enabled": True}}},
    }
