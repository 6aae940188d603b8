"""Values to and from YAML, through PyYAML's events, so that no tag can build an object."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

import yaml

from trimtab_shared.hcl.source import MAX_DEPTH
from trimtab_shared.hcl.values import Value, to_map, to_number, to_string

_WORDS = {
    spelling: value
    for words, value in (("y yes on true", True), ("n no off false", False), ("null ~", None))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_MOST_MERGED = 1_000


def from_yaml(text: str) -> Value:
    try:
        events = yaml.parse(text, yaml.SafeLoader)
        anchors: dict[str, Value] = {}
        documents = [_read(e, events, anchors, 0) for e in events if isinstance(e, yaml.NodeEvent)]
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from None
    if len(documents) != 1:
        raise ValueError(f"expected one YAML document, but found {len(documents)}")
    return documents[0]


def _read(
    event: yaml.Event, events: Iterator[yaml.Event], anchors: dict[str, Value], depth: int
) -> Value:
    assert isinstance(event, yaml.NodeEvent)
    if depth > MAX_DEPTH:
        raise ValueError(f"the YAML is nested deeper than the limit of {MAX_DEPTH}")
    if isinstance(event, yaml.AliasEvent):
        if event.anchor not in anchors:
            raise ValueError(f'there is no anchor "{event.anchor}" before its use')
        return anchors[event.anchor]
    if isinstance(event, yaml.ScalarEvent):
        is_text = event.tag.endswith(":str") if event.tag else event.style is not None
        value = event.value.encode().decode() if is_text else _plain_scalar(event.value)
    else:
        value = []
        while not isinstance(inner := next(events), yaml.CollectionEndEvent):
            value.append(_read(inner, events, anchors, depth + 1))
        if isinstance(event, yaml.MappingStartEvent):
            value = _mapping(value)
    if event.anchor:
        anchors[event.anchor] = value
    return value


def _mapping(flat: list[Value]) -> dict[str, Value]:
    mapping = {}
    for key, value in zip(flat[::2], flat[1::2], strict=True):
        if key != "<<":
            mapping[to_string(key)] = value
        elif len(to_map(value)) <= _MOST_MERGED:
            mapping.update(value)
        else:
            raise ValueError(f"<< merges more than the limit of {_MOST_MERGED} keys")
    return mapping


def _plain_scalar(text: str) -> Value:
    if text in _WORDS:
        return _WORDS[text]
    with suppress(ValueError):
        if re.fullmatch(r"0x[0-9a-fA-F]+|0o[0-7]+", text):
            return to_number(int(text, 0))
        if re.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", text):
            moment = datetime.fromisoformat(text)
            moment = moment.replace(tzinfo=moment.tzinfo or UTC, microsecond=0)
            return moment.isoformat().replace("+00:00", "Z")
        return to_number(text)
    return text


def to_yaml(value: Value) -> str:
    document = [yaml.DocumentStartEvent(), *_events(value), yaml.DocumentEndEvent()]
    events = [yaml.StreamStartEvent(), *document, yaml.StreamEndEvent()]
    text: str = yaml.emit(events, Dumper=yaml.SafeDumper, allow_unicode=True, width=2**31)
    return text


def _events(value: Value) -> Iterator[yaml.Event]:
    if isinstance(value, list):
        yield yaml.SequenceStartEvent(None, None, True)
        for item in value:
            yield from _events(item)
        yield yaml.SequenceEndEvent()
    elif isinstance(value, dict):
        yield yaml.MappingStartEvent(None, None, True)
        for key in sorted(value):
            yield from _events(key)
            yield from _events(value[key])
        yield yaml.MappingEndEvent()
    elif isinstance(value, str):
        yield yaml.ScalarEvent(None, None, (True, True), value, style="|" if "\n" in value else '"')
    else:
        text = "null" if value is None else to_string(value)
        yield yaml.ScalarEvent(None, None, (True, True), text)
