"""The `filter` parameter of lists: boolean expressions over an item's fields.

Status == "running" and not (Meta["team"] matches "^web" or "canary" in Tags)
any TaskGroups as group { group.Count != 0 }
"""

import re
from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec

from trimtab_server.state.errors import Refused
from trimtab_shared.patterns import compile_pattern

MAX_LENGTH = 4096
MAX_DEPTH = 32
MAX_LOOPS = 3  # `any` and `all` inside one another: each multiplies the work

Names = Mapping[str, Any]  # an item's fields before encoding, and what `any` and `all` have bound
Test = Callable[[Names], bool]

_TOKEN = re.compile(
    r"""(?P<text>"(?:[^"\\]|\\.)*"|`[^`]*`)
      | (?P<word>-?\w[\w/-]*(?:\.\w[\w/-]*)*)
      | (?P<sign>==|!=|[(){}\[\],.])
      | (?P<stray>\S)""",
    re.VERBOSE,
)
_SCALARS = (str, int, bool, type(None))
_MISSING = object()
_TRUTHS = {"1": True, "t": True, "true": True, "0": False, "f": False, "false": False}


class _Token(NamedTuple):
    kind: str
    text: str
    column: int


def parse_filter(expression: str) -> Test:
    """Returns the expression as a test of an item. Parsing and testing both raise `Refused`."""
    if len(expression) > MAX_LENGTH:
        raise Refused(f"filter: longer than the limit of {MAX_LENGTH} characters")
    return _Parser(expression).whole()


class _Parser:
    def __init__(self, expression: str) -> None:
        found = _TOKEN.finditer(expression)
        self._tokens = [_Token(str(m.lastgroup), m[0], m.start() + 1) for m in found]
        self._tokens.append(_Token("end", "", len(expression) + 1))
        self._at = self._depth = self._loops = 0

    def whole(self) -> Test:
        test = self._either()
        if self._next.kind != "end":
            raise self._expected('"and", "or" or the end')
        return test

    def _either(self) -> Test:
        return self._joined("or", any, lambda: self._joined("and", all, self._term))

    def _joined(self, word: str, combine: Callable[[Any], bool], part: Callable[[], Test]) -> Test:
        tests = [part()]
        while self._take(word):
            tests.append(part())
        return tests[0] if len(tests) == 1 else lambda names: combine(t(names) for t in tests)

    def _term(self) -> Test:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise Refused(f"filter: nested deeper than the limit of {MAX_DEPTH}")
        if self._take("not"):
            test = _negated(self._term())
        elif self._take("("):
            test = self._either()
            self._need(")")
        elif self._next.text in ("any", "all"):
            test = self._loop(any if self._word() == "any" else all)
        else:
            test = self._comparison()
        self._depth -= 1
        return test

    def _loop(self, combine: Callable[[Any], bool]) -> Test:
        self._loops += 1
        if self._loops > MAX_LOOPS:
            raise Refused(f"filter: any and all are nested deeper than the limit of {MAX_LOOPS}")
        path = self._selector()
        self._need("as")
        bound = [self._word()]
        if self._take(","):
            bound.append(self._word())
        self._need("{")
        test = self._either()
        self._need("}")
        self._loops -= 1
        return lambda names: combine(
            test(ChainMap(binding, names))  # type: ignore[arg-type]
            for binding in _bindings(_select(names, path), bound)
        )

    def _comparison(self) -> Test:
        following = [token.text for token in self._tokens[self._at + 1 : self._at + 3]]
        if following[:1] == ["in"] or following == ["not", "in"]:
            wanted, negate = self._value(), self._take("not")
            self._need("in")
            path, operator = self._selector(), "contains"
        else:
            path = self._selector()
            operator, negate = self._operator()
            wanted = "" if operator in ("empty", "nil") else self._value()
        compare = _comparer(operator, wanted)
        return lambda names: compare(_select(names, path)) != negate

    def _operator(self) -> tuple[str, bool]:
        if self._take("=="):
            return "==", False
        if self._take("!="):
            return "==", True
        choices = ("empty", "nil") if self._take("is") else ("contains", "matches")
        negate = self._take("not")
        if self._next.text not in choices:
            raise self._expected('"==", "!=", "in", "contains", "matches", "is empty" or "is nil"')
        return self._word(), negate

    def _selector(self) -> list[str]:
        if self._next.text.startswith('"/'):  # a JSON pointer
            steps = self._value().split("/")[1:]
            return [step.replace("~1", "/").replace("~0", "~") for step in steps]
        path = self._word().split(".")
        while self._next.text in ("[", "."):
            if self._take("["):
                path.append(self._value())
                self._need("]")
            elif self._take("."):
                path += self._word().split(".")
        return path

    def _value(self) -> str:
        token = self._next
        if token.kind != "text":
            return self._word("a value")
        try:
            text = token.text[1:-1] if token.text[0] == "`" else msgspec.json.decode(token.text)
        except msgspec.DecodeError:
            raise self._expected("a string with valid escapes, or one in `backticks`") from None
        self._at += 1
        return str(text)

    def _word(self, what: str = "a name") -> str:
        if self._next.kind != "word":
            raise self._expected(what)
        self._at += 1
        return self._tokens[self._at - 1].text

    @property
    def _next(self) -> _Token:
        return self._tokens[self._at]

    def _take(self, text: str) -> bool:
        taken = self._next.text == text
        self._at += taken
        return taken

    def _need(self, text: str) -> None:
        if not self._take(text):
            raise self._expected(f'"{text}"')

    def _expected(self, what: str) -> Refused:
        found = self._next.text or "the end"
        return Refused(f"filter, column {self._next.column}: expected {what}, but found {found}")


def _negated(test: Test) -> Test:
    return lambda names: not test(names)


def _select(names: Names, path: list[str]) -> Any:
    """Returns the value at `path`.

    Raises `Refused` if the first step names no field. A later step that finds nothing, such as a
    key that one item's map lacks, gives None.
    """
    if (value := names.get(path[0], _MISSING)) is _MISSING:
        raise Refused(f'filter: there is no field "{path[0]}"; there are: {", ".join(names)}')
    for step in path[1:]:
        if type(value) not in (dict, list, tuple):
            value = _as_json(value)
        if isinstance(value, list | tuple):
            value = {str(position): item for position, item in enumerate(value)}
        value = value.get(step) if isinstance(value, dict) else None
    return _as_json(value)


def _as_json(value: Any) -> Any:
    """Returns a value as JSON shows it: a tuple as a list, a struct as a map, bytes as text."""
    return value if type(value) in _SCALARS else msgspec.json.decode(msgspec.json.encode(value))


def _bindings(collection: Any, bound: list[str]) -> list[dict[str, Any]]:
    """Returns the values of a loop's names, for each iteration.

    One name takes a list's items or a map's keys; two take the index or key, and the item.
    """
    if not isinstance(collection, list | dict):
        return []
    if len(bound) == 1:
        return [{bound[0]: each} for each in collection]
    pairs = collection.items() if isinstance(collection, dict) else enumerate(collection)
    return [dict(zip(bound, pair, strict=True)) for pair in pairs]


def _comparer(operator: str, wanted: str) -> Callable[[Any], bool]:
    match operator:
        case "==":
            return lambda value: _equals(value, wanted)
        case "contains":
            return lambda value: _contains(value, wanted)
        case "nil":
            return lambda value: value is None
        case "empty":
            return lambda value: value in (None, "", [], {})
    try:
        pattern = compile_pattern(wanted)
    except ValueError as error:
        raise Refused(f"filter: {error}") from None
    return lambda value: isinstance(value, str) and pattern.search(value) is not None


def _equals(value: Any, wanted: str) -> bool:
    """Compares a field with the filter's literal, which is read as the field's type."""
    try:
        if isinstance(value, bool):
            return value == _TRUTHS[wanted.lower()]
        if isinstance(value, int | float):
            return value == (float(wanted) if "." in wanted else int(wanted))
    except (KeyError, ValueError):
        kind = "true or false" if isinstance(value, bool) else "a number"
        raise Refused(f'filter: "{wanted}" is compared with a field that is {kind}') from None
    if isinstance(value, list | dict):
        raise Refused(f'filter: a list or a map cannot equal "{wanted}"; use "contains"')
    return bool(value == wanted)


def _contains(value: Any, wanted: str) -> bool:
    if isinstance(value, list):
        return any(_equals(item, wanted) for item in value if not isinstance(item, list | dict))
    return isinstance(value, str | dict) and wanted in value
