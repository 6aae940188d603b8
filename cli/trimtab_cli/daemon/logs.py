"""A daemon's log: a line of text or of JSON for each event, on standard error."""

import json
import logging
from datetime import datetime

from trimtab_shared.config import Config

_LEVELS = {
    "TRACE": logging.DEBUG,
    "DEBUG": logging.DEBUG,
    "INFO": logging.INFO,
    "WARN": logging.WARNING,
    "ERROR": logging.ERROR,
    "OFF": logging.CRITICAL + 1,
}
_PACKAGES = ("trimtab_agent", "trimtab_cli", "trimtab_server", "trimtab_shared")


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created).astimezone().isoformat("T", "milliseconds")
        level = "WARN" if record.levelno == logging.WARNING else record.levelname
        module = record.name.removeprefix("trimtab_")
        message = super().format(record)
        if self._as_json:
            return json.dumps(
                {
                    "@timestamp": time,
                    "@level": level.lower(),
                    "@module": module,
                    "@message": message,
                }
            )
        # Indented, so that text from a job cannot pass for an entry of its own.
        return f"{time} {f'[{level}]':7} {module}: " + "\n    ".join(message.splitlines())


def configure_logging(config: Config) -> None:
    """Libraries log only their warnings, unless the level is TRACE."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(config.log_json))
    level = _LEVELS[config.log_level]
    libraries = level if config.log_level == "TRACE" else max(level, logging.WARNING)
    logging.basicConfig(handlers=[handler], level=libraries, force=True)
    logging.captureWarnings(True)
    for package in _PACKAGES:
        logging.getLogger(package).setLevel(level)
