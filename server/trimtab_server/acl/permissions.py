"""What some policies allow together.

Rules with the same pattern add up, and a deny among them wins. Of rules with different patterns,
only the one that fits a name most closely counts, so `"*"` can be narrowed or widened for one name.
"""

from collections.abc import Collection, Iterable
from functools import lru_cache

from trimtab_server.acl.vocabulary import DENY, granted_by
from trimtab_server.state.records.acl import AclPolicy, Rule

_Pattern = tuple[str, str]  # of a name and of a path


class Permissions:
    def __init__(self, rules: frozenset[Rule]) -> None:
        self.rules = rules
        self._granted: dict[str, dict[_Pattern, frozenset[str]]] = {}
        for rule in rules:
            scope, pattern = self._granted.setdefault(rule.scope, {}), (rule.name, rule.path)
            scope[pattern] = scope.get(pattern, frozenset()) | granted_by(rule)

    def allows(self, scope: str, wanted: Collection[str], name: str = "", path: str = "") -> bool:
        """Whether one of the `wanted` capabilities is granted; if it is empty, whether any is."""
        if scope == "variables" and self.denies("namespace", name):
            return False
        return _suffices(self._closest(scope, name, path), wanted)

    def allows_some(self, scope: str, wanted: Collection[str], name: str | None = None) -> bool:
        """Whether any rule grants a `wanted` capability, for `name` if one is given.

        A rule counts here even where a closer rule overrides it.
        """
        return any(
            _suffices(granted, wanted) and (name is None or matches(pattern, name))
            for (pattern, _), granted in self._granted.get(scope, {}).items()
        )

    def denies(self, scope: str, name: str) -> bool:
        return DENY in self._closest(scope, name, "")

    def denies_exactly(self, scope: str, name: str, path: str) -> bool:
        return DENY in self._granted.get(scope, {}).get((name, path), ())

    def _closest(self, scope: str, name: str, path: str) -> frozenset[str]:
        rules = self._granted.get(scope, {})
        if (name, path) in rules:
            return rules[name, path]
        fitting = [each for each in rules if matches(each[0], name) and matches(each[1], path)]
        return rules[max(fitting, key=_closeness)] if fitting else frozenset()


def permissions_of(policies: Iterable[AclPolicy]) -> Permissions:
    return _permissions(frozenset(rule for policy in policies for rule in policy.rules))


_permissions = lru_cache(256)(Permissions)


def matches(pattern: str, text: str) -> bool:
    """Whether `text` matches `pattern`, where `*` stands for any characters, slashes too."""
    if "*" not in pattern:
        return pattern == text
    first, *middle, last = pattern.split("*")
    at = len(first)
    for piece in middle:
        if (at := text.find(piece, at)) < 0:
            return False
        at += len(piece)
    return text.startswith(first) and text[at:].endswith(last)


def _closeness(pattern: _Pattern) -> tuple[int, _Pattern]:
    """A sort key by which the closest pattern is the greatest.

    That is the one with the most literal characters. As in Nomad, a tie goes to the last in
    alphabetical order.
    """
    return len("".join(pattern).replace("*", "")), pattern


def _suffices(granted: frozenset[str], wanted: Collection[str]) -> bool:
    return DENY not in granted and bool(granted.intersection(wanted) if wanted else granted)
