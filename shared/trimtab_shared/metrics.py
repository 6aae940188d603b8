"""Metrics as plain records, and the two forms in which `/v1/metrics` serves them."""

import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Literal, NamedTuple

import msgspec

Labels = Mapping[str, str]

HIDDEN = "(hidden)"  # stands for a name that the caller may not read
_LAUNCHES = ("periodic", "dispatch")
_LABELS_NEVER_HIDDEN = ("host", "reason", "status")


class Metric(msgspec.Struct, frozen=True):
    name: str
    help: str
    samples: list[tuple[dict[str, str], float]]
    kind: Literal["gauge", "counter", "unknown"] = "gauge"


class RenderedMetrics(NamedTuple):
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
    """Return the labels that Nomad adds for a child of a periodic or parameterized job.

    They let its series be grouped by the parent, since a child's own ID never recurs.
    """
    if not parent_id:
        return {}
    kind, _, run = job_id.removeprefix(f"{parent_id}/").partition("-")
    return {"parent_id": parent_id} | ({f"{kind}_id": run} if kind in _LAUNCHES else {})


def namespaces_of(metrics: Iterable[Metric]) -> set[str]:
    labelled = (labels for metric in metrics for labels, _ in metric.samples)
    return {labels["namespace"] for labels in labelled if "namespace" in labels}


def hide_names(metric: Metric, may_name: Callable[[str], bool]) -> Metric:
    """Hide the labels of the series in namespaces that the caller may not read.

    Those series are added up and not dropped, so that a sum over the cluster stays right.
    """
    shown, sums = [], defaultdict[tuple[tuple[str, str], ...], float](float)
    for labels, value in metric.samples:
        if "namespace" not in labels or may_name(labels["namespace"]):
            shown.append((labels, value))
        else:
            hidden = ((k, v if k in _LABELS_NEVER_HIDDEN else HIDDEN) for k, v in labels.items())
            sums[tuple(hidden)] += value
    shown += [(dict(labels), total) for labels, total in sums.items()]
    return msgspec.structs.replace(metric, samples=shown)


def check_format(format: str, *, prometheus_enabled: bool) -> None:
    if format not in ("", "json", "prometheus"):
        raise FormatError(400, f'format must be "prometheus" or "json", not "{format}"')
    if format == "prometheus" and not prometheus_enabled:
        raise FormatError(415, "telemetry.prometheus_metrics is turned off")


def render(metrics: Iterable[Metric], format: str, *, pretty: bool) -> RenderedMetrics:
    return _as_prometheus(metrics) if format == "prometheus" else _as_json(metrics, pretty)


def _as_prometheus(metrics: Iterable[Metric]) -> RenderedMetrics:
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
    return RenderedMetrics(generate_latest(registry), "text/plain; version=0.0.4; charset=utf-8")


def _as_json(metrics: Iterable[Metric], pretty: bool) -> RenderedMetrics:
    """Render Nomad's JSON layout, except that a counter holds its total, not its recent increase.

    Each series is encoded by itself. One call for all of them would hold the interpreter's lock,
    and so block the event loop, even from another thread.
    """
    gauges, counters = _JsonArray(pretty), _JsonArray(pretty)
    for metric in metrics:
        for labels, value in metric.samples:
            series = {"Name": metric.name, "Labels": labels}
            if metric.kind == "counter":
                counters.add(series | {"Count": value, "Sum": value})
            else:
                gauges.add(series | {"Value": value})
    time = datetime.now(UTC).strftime("%Y-%m-%d %H:%M:%S +0000 UTC")
    page: dict[str, object] = {
        "Timestamp": time,
        "Gauges": None,
        "Counters": None,
        "Points": [],
        "Samples": [],
    }
    before, between, after = _encode(page, pretty).split(b"null")
    body = b"".join((before, gauges.end(), between, counters.end(), after))
    return RenderedMetrics(body, "application/json")


class _JsonArray:
    """An array that is encoded item by item. If pretty, it is indented as a top-level field."""

    def __init__(self, pretty: bool) -> None:
        self._pretty = pretty
        self._item_indent, self._end_indent = (b"\n        ", b"\n    ") if pretty else (b"", b"")
        self._encoded = io.BytesIO()

    def add(self, item: object) -> None:
        separator = b"," if self._encoded.tell() else b"["
        encoded = _encode(item, self._pretty).replace(b"\n", self._item_indent)
        self._encoded.write(separator + self._item_indent + encoded)

    def end(self) -> bytes:
        self._encoded.write(self._end_indent + b"]" if self._encoded.tell() else b"[]")
        return self._encoded.getvalue()


def _encode(value: object, pretty: bool) -> bytes:
    encoded = msgspec.json.encode(value)
    return msgspec.json.format(encoded, indent=4) if pretty else encoded
