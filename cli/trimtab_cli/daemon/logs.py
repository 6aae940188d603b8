"""A daemon's log: a line of text or of JSON for each event, on standard error."""

import json
import logging
import syslog
from datetime import datetime

from trimtab_shared.config import Config
from trimtab_shared.printable import escape_unprintable

_LEVELS = {
    "TRACE": logging.DEBUG,
    "DEBUG": logging.DEBUG,
    "INFO": logging.INFO,
    "WARN": logging.WARNING,
    "ERROR": logging.ERROR,
    "OFF": logging.CRITICAL + 1,
}
_PRIORITIES = {
    logging.DEBUG: syslog.LOG_DEBUG,
    logging.WARNING: syslog.LOG_WARNING,
    logging.ERROR: syslog.LOG_ERR,
    logging.CRITICAL: syslog.LOG_CRIT,
}
_PACKAGES = ("trimtab_agent", "trimtab_cli", "trimtab_server", "trimtab_shared")


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool, for_journal: bool) -> None:
        super().__init__()
        self._as_json = as_json
        self._for_journal = for_journal

    def format(self, record: logging.LogRecord) -> str:
        text = self._text(record)
        if not self._for_journal:
            return text
        # The journal makes an entry of each line, and takes its priority from this prefix.
        prefix = f"<{_PRIORITIES.get(record.levelno, syslog.LOG_INFO)}>"
        return "\n".join(prefix + line for line in text.split("\n"))

    def _text(self, record: logging.LogRecord) -> str:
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
        # Indented, so that text from a job cannot forge a separate log entry, and escaped, so
        # that it cannot drive a terminal.
        lines = "\n    ".join(map(escape_unprintable, message.splitlines()))
        entry = f"{f'[{level}]':7} {module}: {lines}"
        return entry if self._for_journal else f"{time} {entry}"


def configure_logging(config: Config, *, for_journal: bool = False) -> None:
    """Set up the log on standard error. Libraries log only warnings, unless the level is TRACE."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(config.log_json, for_journal))
    level = _LEVELS[config.log_level]
    libraries = level if config.log_level == "TRACE" else max(level, logging.WARNING)
    logging.basicConfig(handlers=[handler], level=libraries, force=True)
    # botocore's debug lines hold whole requests, with their credentials.
    logging.getLogger("botocore").setLevel(max(libraries, logging.INFO))
    logging.captureWarnings(True)
    for package in _PACKAGES:
        logging.getLogger(package).setLevel(level)
