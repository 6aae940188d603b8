"""Functions of lists, sets and maps."""

import itertools
import math

from trimtab_shared.hcl.functions.base import Caller, Function, anything
from trimtab_shared.hcl.values import (
    DECIMALS,
    Number,
    Set,
    Value,
    element_of,
    entries,
    identity,
    to_int,
    to_list,
    to_map,
    to_number,
    to_string,
    unify,
)

_LONGEST_RANGE = 1024


def _chunklist(items: list[Value], size: int) -> list[list[Value]]:
    if size < 0:
        raise ValueError("the size cannot be negative")
    items, size = unify(items), size or len(items) or 1
    return [items[start : start + size] for start in range(0, len(items), size)]


def _coalesce(*values: Value) -> Value:
    for value in unify(list(values)):
        if value is not None:
            return value
    raise ValueError("every argument is null")


def _coalescelist(*lists: Value) -> Value:
    for items in lists:
        if items is not None and to_list(items):
            return items
    raise ValueError("every list is empty")


def _compact(items: list[Value]) -> list[str]:
    return [to_string(item) for item in items if item is not None and item != ""]


def _element(items: list[Value], index: int) -> Value:
    if not items:
        raise ValueError("the list is empty")
    return items[index % len(items)]


def _flatten(items: list[Value]) -> list[Value]:
    nested = (_flatten(item) if isinstance(item, list) else [item] for item in items)
    return list(itertools.chain.from_iterable(nested))


def _merge(*maps: Value) -> dict[str, Value]:
    return {key: item for each in maps if each is not None for key, item in to_map(each).items()}


def _range(*numbers: Number) -> list[Number]:
    if len(numbers) > 3:
        raise ValueError("the arguments are at most a start, a limit and a step")
    value, limit = numbers[:2] if len(numbers) > 1 else (0, numbers[0])
    step = numbers[2] if len(numbers) > 2 else -1 if limit < value else 1
    if step == 0 or (limit != value and (limit < value) != (step < 0)):
        raise ValueError("the step must lead from the start to the limit")
    result: list[Number] = []
    while value < limit if step > 0 else value > limit:
        if len(result) == _LONGEST_RANGE:
            raise ValueError(f"the result is longer than the limit of {_LONGEST_RANGE}")
        result.append(value)
        value = to_number(DECIMALS.add(value, step))
    return result


def _slice(items: list[Value], start: int, end: int) -> list[Value]:
    if not 0 <= start <= end <= len(items):
        raise ValueError(f"a list of {len(items)} has no slice from {start} to {end}")
    return items[start:end]


def _union(*sets: list[Value]) -> Set:
    return Set(unify(list(itertools.chain(*sets))))


def _intersection(*sets: list[Value]) -> Set:
    members = iter(unify(list(itertools.chain(*sets))))
    first, *others = [list(itertools.islice(members, len(each))) for each in sets]
    shared = set(map(identity, first)).intersection(*(map(identity, each) for each in others))
    return Set(member for member in first if identity(member) in shared)


def _product(caller: Caller, *lists: list[Value]) -> list[Value]:
    caller.spend(math.prod(map(len, lists)) * len(lists))
    product = [list(row) for row in itertools.product(*map(unify, lists))]
    caller.scope.budget.spend_on(product, caller.position)
    return Set(product) if any(isinstance(each, Set) for each in lists) else product


def _zipmap(keys: list[Value], items: list[Value]) -> dict[str, Value]:
    if len(keys) != len(items):
        raise ValueError(f"there are {len(keys)} keys and {len(items)} values")
    return dict(zip(map(to_string, keys), items, strict=True))


FUNCTIONS = {
    "chunklist": Function(_chunklist, to_list, to_int),
    "coalesce": Function(_coalesce, rest=anything),
    "coalescelist": Function(_coalescelist, rest=anything),
    "compact": Function(_compact, to_list),
    "concat": Function(lambda *lists: list(itertools.chain(*lists)), to_list, rest=to_list),
    "contains": Function(lambda items, x: identity(x) in map(identity, items), to_list, anything),
    "distinct": Function(lambda xs: list({identity(x): x for x in unify(xs)}.values()), to_list),
    "element": Function(_element, to_list, to_int),
    "flatten": Function(_flatten, to_list),
    "index": Function(element_of, anything, anything),
    "keys": Function(sorted, to_map),
    "length": Function(len, entries),
    "lookup": Function(dict.get, to_map, to_string, anything),
    "merge": Function(_merge, rest=anything),
    "range": Function(_range, to_number, rest=to_number),
    "setintersection": Function(_intersection, to_list, rest=to_list),
    "setproduct": Function(_product, to_list, to_list, rest=to_list, takes_caller=True),
    "setunion": Function(_union, to_list, rest=to_list),
    "slice": Function(_slice, to_list, to_int, to_int),
    "sort": Function(lambda items: sorted(map(to_string, items)), to_list),
    "values": Function(lambda each: [each[key] for key in sorted(each)], to_map),
    "zipmap": Function(_zipmap, to_list, to_list),
}
