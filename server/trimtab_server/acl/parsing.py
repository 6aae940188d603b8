"""A policy's text, in HCL or JSON, as rules."""

import re
from collections.abc import Collection, Iterator

from trimtab_server.acl.vocabulary import DENY, SCOPES
from trimtab_server.state.records.acl import Rule
from trimtab_shared import hcl

_LABELLED = ("namespace", "host_volume", "node_pool")
_NAME_PATTERN = re.compile(r"[\w.*-]{1,128}", re.ASCII)
_PATH_PATTERN = re.compile(r"(?!/)[\w~/*-]{1,128}", re.ASCII)


def parse_policy(source: str) -> tuple[Rule, ...]:
    """Returns the rules of a policy, or raises `HclError`.

    A misspelt word is an error, since it may have been meant to deny.
    """
    body = hcl.parse(source, "rules", lenient=True)
    scopes = [scope for scope in SCOPES if scope != "variables"]
    body.check_names(scopes)
    blocks = [block for s in scopes for block in body.blocks_named(s, labels=int(s in _LABELLED))]
    rules = [rule for block in blocks for rule in _rules(block)]
    if not rules:
        raise hcl.HclError("a policy needs at least one rule", body.position)
    return tuple(rules)


def _rules(block: hcl.HclBlock) -> Iterator[Rule]:
    scope, body = block.type, block.body
    name = _label(block, _NAME_PATTERN) if block.labels else ""
    body.check_names(["policy", "capabilities", *["variables"] * (scope == "namespace")])
    if not body.names():
        raise hcl.HclError(f"this {scope} block needs a policy or capabilities", block.position)
    rule = Rule(scope, name, "", _level(body, scope), _capabilities(body, scope))
    if scope == "node_pool" and DENY in (rule.level, *rule.capabilities):
        message = "trimtab cannot deny a node pool by itself: the node block covers all pools"
        raise hcl.HclError(message, block.position)
    yield rule
    for variables in body.blocks_named("variables"):
        variables.body.check_names(["path"])
        for path in variables.body.blocks_named("path", labels=1):
            path.body.check_names(["capabilities"])
            capabilities = _capabilities(path.body, "variables")
            yield Rule("variables", name, _label(path, _PATH_PATTERN), "", capabilities)


def _label(block: hcl.HclBlock, pattern: re.Pattern[str]) -> str:
    (label,) = block.labels
    if not pattern.fullmatch(label):
        raise hcl.HclError(f'"{label}" could match no {block.type}', block.position)
    return label


def _level(body: hcl.Body, scope: str) -> str:
    if (attribute := _attribute(body, "policy")) is None:
        return ""
    return _known_word(attribute.value(), [*SCOPES[scope].levels, DENY], "policy", attribute)


def _capabilities(body: hcl.Body, scope: str) -> tuple[str, ...]:
    if (attribute := _attribute(body, "capabilities")) is None:
        return ()
    if not isinstance(given := attribute.value(), list):
        raise hcl.HclError("capabilities must be a list", attribute.position)
    known = SCOPES[scope].capabilities
    return tuple(_known_word(each, known, "capability", attribute) for each in given)


def _attribute(body: hcl.Body, name: str) -> hcl.Attribute | None:
    for block in body.blocks:
        if block.type == name:
            raise hcl.HclError(f"{name} is not a block; write {name} = ...", block.position)
    return body.attributes.get(name)


def _known_word(given: object, known: Collection[str], kind: str, place: hcl.Attribute) -> str:
    if isinstance(given, str) and given in known:
        return given
    hint = hcl.did_you_mean(str(given), known) or f"; there are: {', '.join(known)}"
    raise hcl.HclError(f'unknown {kind} "{given}"{hint}', place.expression.position)
