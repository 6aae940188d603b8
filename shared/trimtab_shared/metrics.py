"""Metrics as plain records, and the two forms in which `/v1/metrics` serves them."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

import msgspec

Labels = Mapping[str, str]

_LAUNCHES = ("periodic", "dispatch")


class Metric(msgspec.Struct, frozen=True):
    name: str
    help: str
    samples: list[tuple[dict[str, str], float]]
    kind: Literal["gauge", "counter", "unknown"] = "gauge"


class Page(NamedTuple):
    body: bytes
    content_type: str


class FormatError(ValueError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def gauge(name: str, help: str, value: float, labels: Labels) -> Metric:
    # Nomad has gauges whose names Prometheus keeps for counters. Without a type they pass its lint.
    kind: Literal["gauge", "unknown"] = "unknown" if name.endswith("_total") else "gauge"
    return Metric(name, help, [(dict(labels), value)], kind)


def launch_labels(job_id: str, parent_id: str) -> dict[str, str]:
    """What Nomad adds for a run of a periodic or parameterized job, whose own ID never recurs."""
    if not parent_id:
        return {}
    kind, _, run = job_id.removeprefix(f"{parent_id}/").partition("-")
    return {"parent_id": parent_id} | ({f"{kind}_id": run} if kind in _LAUNCHES else {})


def check_format(format: str, *, prometheus_enabled: bool) -> None:
    if format not in ("", "json", "prometheus"):
        raise FormatError(400, f'format must be "prometheus" or "json", not "{format}"')
    if format == "prometheus" and not prometheus_enabled:
        raise FormatError(415, "telemetry.prometheus_metrics is turned off")


def render(metrics: Iterable[Metric], format: str, *, pretty: bool) -> Page:
    return _as_prometheus(metrics) if format == "prometheus" else _as_json(metrics, pretty)


def _as_prometheus(metrics: Iterable[Metric]) -> Page:
    # Loaded late: most agents are never scraped.
    from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
    from prometheus_client import Metric as Family

    class Given:
        def collect(self) -> Iterator[Family]:
            for metric in metrics:
                stem = metric.name.removesuffix("_total" if metric.kind == "counter" else "")
                family = Family(stem, metric.help, metric.kind)
                for labels, value in metric.samples:
                    family.add_sample(metric.name, labels, value)
                yield family

    registry = CollectorRegistry()
    registry.register(Given())
    ProcessCollector(registry=registry)
    return Page(generate_latest(registry), "text/plain; version=0.0.4; charset=utf-8")


def _as_json(metrics: Iterable[Metric], pretty: bool) -> Page:
    """Nomad's layout, but a counter holds its total and not that of the last few seconds."""
    gauges: list[dict[str, Any]] = []
    counters: list[dict[str, Any]] = []
    for metric in metrics:
        for labels, value in metric.samples:
            series = {"Name": metric.name, "Labels": labels}
            if metric.kind == "counter":
                counters.append(series | {"Count": value, "Sum": value})
            else:
                gauges.append(series | {"Value": value})
    time = datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S +0000 UTC")
    page = {"Timestamp": time, "Gauges": gauges, "Counters": counters, "Points": [], "Samples": []}
    body = msgspec.json.encode(page)
    return Page(msgspec.json.format(body, indent=4) if pretty else body, "application/json")
