import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab_shared.durations import format_duration, parse_duration


@pytest.mark.parametrize(
    ("text", "printed"),
    [
        ("0", "0s"),
        ("1.5h", "1h30m0s"),
        ("90s", "1m30s"),
        (".1s", "100ms"),
        ("-1m1ns", "-1m0.000000001s"),
    ],
)
def test_durations_read_and_print_as_in_go(text, printed):
    assert format_duration(parse_duration(text)) == printed


@pytest.mark.parametrize(
    ("text", "cause"),
    [("30", "no unit"), ("1d", "unknown unit"), ("", "not a duration"), ("9999999h", "limit")],
)
def test_a_bad_duration_names_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_duration(text)


@given(st.integers(-(2**63) + 1, 2**63 - 1))
def test_what_is_printed_reads_back(ns):
    assert parse_duration(format_duration(ns)) == ns
