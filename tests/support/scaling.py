"""`scaling` blocks for tests."""

import json


def _lines(values):
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items())


def check(name="load", strategy="target-value", settings=None, **keys):
    """By default it keeps CPU at 50% of the reservation."""
    body = _lines({"target": 50} if settings is None else settings)
    keys = {"query": "avg_cpu-allocated"} | keys
    return f'check "{name}" {{\n{_lines(keys)}strategy "{strategy}" {{\n{body}}}\n}}\n'


def scaling(*checks, min=1, max=10, enabled=True, **keys):
    bounds = _lines({"min": min, "max": max, "enabled": enabled})
    return f"scaling {{\n{bounds}policy {{\n{_lines(keys)}{''.join(checks or [check()])}}}\n}}\n"
