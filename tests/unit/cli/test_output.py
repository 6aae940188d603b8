"""Escaping, alignment, log streams and units in the commands' output."""

import base64
import json
import os
import re

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab_cli import units
from trimtab_cli.alloc.exec_session import EscapeDetector
from trimtab_cli.alloc.streams import (
    Frame,
    LogPosition,
    escape_for_terminal,
    frames,
    last_lines,
    log_after,
)
from trimtab_cli.explain import print_long
from trimtab_cli.job.restart import in_batches
from trimtab_cli.live_bars import LiveBars
from trimtab_cli.output import Bar, Styled

HOSTILE = "[red]a[/b]\x1b]0;title\x07\x9b2J\r\u202e"


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def test_the_servers_text_cannot_control_the_terminal(trimtab, server):
    server.on("GET /v1/namespaces", [{"Name": "n", "Description": HOSTILE + "\nforged"}])
    lines = trimtab("namespace", "list", "-force-color").out.splitlines()
    assert lines[0].startswith("\x1b[1mName")
    assert lines[1:] == ["n     [red]a[/b]\\x1b]0;title\\x07\\x9b2J\\r\\u202e\\nforged"]
    as_json = trimtab("namespace", "list", "-json").out
    assert as_json.isascii()
    assert json.loads(as_json)[0]["Description"] == HOSTILE + "\nforged"


def test_live_bars_read_no_markup(capsys, monkeypatch):
    monkeypatch.setattr(os, "environ", {"COLUMNS": "200"})
    with click.Context(click.Command("test")):
        bars = LiveBars()
        bars.show([Bar("[bold]label", 1, 2, HOSTILE)])
        bars.print([Styled("[/oops] :smile:")])
        bars.close()
    out = capsys.readouterr().out
    assert all(text in out for text in ("[bold]label", "[red]a[/b]\\x1b", "[/oops] :smile:"))


def test_columns_line_up_under_wide_characters(trimtab, server):
    server.on("GET /v1/namespaces", [{"Name": n, "Description": "x"} for n in ("ab", "日本語")])
    assert trimtab("namespace", "list").out == "Name    Description\nab      x\n日本語  x\n"


@pytest.mark.parametrize("size", [1, 2, 3, 100])
def test_a_log_keeps_its_colours_and_no_other_escape_however_it_is_cut(size):
    log = "\x1b[31mé\x1b[0m\r\n\x1b[2J\x1b]0;x\x07\x1b".encode()
    shown = b"".join(escape_for_terminal(pieces(log, size))).decode()
    assert shown == "\x1b[31mé\x1b[0m\r\n\\x1b[2J\\x1b]0;x\\x07\\x1b\x1b[0m"


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_frames_are_read_however_they_are_cut(size):
    sent = [Frame("é", 2, b"a\n"), Frame("é", 3, b"\xff")]
    objects = [{"File": f, "Offset": n, "Data": base64.b64encode(d).decode()} for f, n, d in sent]
    stream = "{}".join(json.dumps(each, ensure_ascii=False) for each in objects).encode()
    assert list(frames(pieces(stream, size))) == sent


@pytest.mark.parametrize("outrun", range(4))
@pytest.mark.parametrize("seen", range(9))
def test_following_carries_on_where_the_tail_ended_however_the_log_has_grown(seen, outrun):
    log = [Frame("t.9", 2, b"ab"), Frame("t.9", 4, b"cd"), Frame("t.10", 2, b"ef")]
    log.append(Frame("t.10", 4, b"gh"))
    position = LogPosition(9, seen) if seen <= 4 else LogPosition(10, seen - 4)
    rest = log_after(position, lambda origin, _: log[outrun:] if origin == "end" else log)
    assert b"".join(rest) == b"abcdefgh"[seen:]


@given(st.lists(st.sampled_from([b"\n", b"a", b"b" * 700])).map(b"".join), st.integers(1, 5))
def test_the_tail_has_exactly_the_last_lines(text, lines):
    expected = b"".join(re.findall(rb"[^\n]*\n|[^\n]+", text)[-lines:])
    assert last_lines(lambda size: text[-size:], lines) == expected


@pytest.mark.parametrize(
    ("typed", "passed"),
    [(b"~.", None), (b"ls\r~.", None), (b"a~.", b"a~."), (b"~~.", b"~."), (b"~/x", b"~/x")],
)
def test_the_escape_sequence_counts_only_at_a_lines_start(typed, passed):
    assert EscapeDetector(b"~").feed(typed) == passed


@pytest.mark.parametrize(("size", "lengths"), [("2", [2, 2, 1]), ("50%", [3, 2]), ("1%", [1] * 5)])
def test_batches(size, lengths):
    assert [len(batch) for batch in in_batches([{}] * 5, size)] == lengths


def test_units():
    assert [units.span(s) for s in (0, 59, 60, 3725, 90000)] == ["0s", "59s", "1m", "1h2m", "1d1h"]
    assert [units.size(n) for n in (0, 1536, 2**30)] == ["0 B", "1.5 KiB", "1 GiB"]
    assert [units.bar(n, 100, 4) for n in (0, 1, 150)] == ["░░░░   0%", "█░░░   1%", "████ 150%"]
    assert units.epoch_seconds("1970-01-01T00:00:02.500000001Z") == 2.5
    assert units.epoch_seconds("0001-01-01T00:00:00Z") is None


@pytest.mark.parametrize(("verbose", "lines"), [(False, 7), (True, 41)])
def test_why_sums_up_the_many_nodes_that_one_resource_rules_out(capsys, verbose, lines):
    verdicts = [{"Nodes": [f"n{n}"], "Reason": "cpu", "Detail": f"{n} free"} for n in range(40)]
    verdicts.append({"Nodes": ["last"], "Reason": "port", "Detail": "port 80: taken"})
    group = {"Group": "main", "Placed": 0, "Wanted": 1, "Unplaced": 1, "Reason": "cpu"}
    group |= {"Nodes": verdicts, "Notes": None, "Remedies": None}
    print_long({"Groups": [group]}, verbose, is_system_job=False)
    shown = capsys.readouterr().out
    assert (shown.count("✗"), "last: port 80: taken" in shown) == (lines, True)
    assert ("35 more nodes: cpu" in shown) != verbose
