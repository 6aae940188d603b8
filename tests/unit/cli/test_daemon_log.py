import logging

import pytest

from trimtab_cli.daemon.logs import _Formatter


@pytest.mark.parametrize("as_json", [False, True])
def test_a_tasks_text_cannot_drive_a_terminal_or_forge_an_entry(as_json):
    text = "é \x1b[2J \x9b \x07 \0 \x7f \u202e\rforged"
    record = logging.LogRecord("trimtab_agent", logging.WARNING, "", 0, "task: %s", (text,), None)
    first, *rest = _Formatter(as_json, for_journal=False).format(record).split("\n")
    assert first.isprintable()
    if not as_json:
        assert first.endswith(r"task: é \x1b[2J \x9b \x07 \x00 \x7f \u202e")
        assert rest == ["    forged"]
