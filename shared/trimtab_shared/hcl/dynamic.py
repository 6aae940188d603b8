"""`dynamic` blocks, which stand for one block for each element of a collection."""

from collections.abc import Iterator

from trimtab_shared.hcl import syntax
from trimtab_shared.hcl.body import Body, HclBlock
from trimtab_shared.hcl.evaluator import evaluate_as
from trimtab_shared.hcl.scope import Scope
from trimtab_shared.hcl.source import HclError
from trimtab_shared.hcl.values import entries, to_list, to_string

_STEPS_PER_BLOCK = 10


def expand_blocks(body: Body, scope: Scope) -> Iterator[tuple[HclBlock, Scope]]:
    """Each block of `body` in order, with the scope in which to evaluate it."""
    for block in body.blocks:
        for expanded in _generate(block, scope) if block.type == "dynamic" else [(block, scope)]:
            scope.budget.spend(_STEPS_PER_BLOCK, block.position)
            yield expanded


def _generate(block: HclBlock, scope: Scope) -> Iterator[tuple[HclBlock, Scope]]:
    block.body.check_names(("for_each", "iterator", "labels", "content"))
    attributes = block.body.attributes
    contents = block.body.blocks_named("content")
    if len(block.labels) != 1 or len(contents) != 1 or "for_each" not in attributes:
        message = "a dynamic block needs one label, a for_each and one content block"
        raise HclError(message, block.position)
    block_type = iterator = block.labels[0]
    if "iterator" in attributes:
        name = attributes["iterator"].expression
        if not isinstance(name, syntax.Reference) or name.keys:
            raise HclError("an iterator is one name, without quotes", name.position)
        iterator = name.name
    for key, value in evaluate_as(entries, attributes["for_each"].expression, scope):
        inner = scope.binding({iterator: {"key": key, "value": value}})
        labels: tuple[str, ...] = ()
        if "labels" in attributes:
            labels = evaluate_as(_to_labels, attributes["labels"].expression, inner)
        yield HclBlock(block_type, labels, contents[0].body, block.position), inner


def _to_labels(value: object) -> tuple[str, ...]:
    return tuple(map(to_string, to_list(value)))
