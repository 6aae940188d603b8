"""Renders in this process, against a small fixed cluster."""

from trimtab_agent.templates.language import render
from trimtab_agent.templates.messages import InputValue, RenderRequest
from trimtab_shared.link.requests import CatalogueEntry, Input, NodeEntry, VariableValue
from trimtab_shared.model.allocation import ServiceInstance

ENVIRONMENT = {
    "GREETING": "hello",
    "EMPTY": "",
    "NOMAD_NAMESPACE": "default",
    "node.datacenter": "dc1",
    "node.unique.id": "id",
}


def instance(name, port, tags=(), datacenter="dc1", meta=None):
    service = ServiceInstance(name, "127.0.0.1", port, tags, meta=meta or {})
    return CatalogueEntry(f"{name}-{port}", "default", "web", "a", "id", "n1", datacenter, service)


SERVICES = [instance("web", 8080, ("b", "a")), *(instance("many", port) for port in range(1, 6))]
VARIABLES = {"nomad/jobs": {"user": "ada", "port": "80", "empty": ""}}
NODES = (NodeEntry("id", "west", "10.0.0.1", "dc1"), NodeEntry("n2", "east", "10.0.0.2", "dc2"))


def answer(kind, name, services, variables):
    if kind == "nodes":
        return Input(nodes=NODES)
    if kind.startswith("service"):
        return Input(services=tuple(s for s in services if name in ("", s.service.name)))
    listing = kind == "variables"
    return Input(
        variables=tuple(
            VariableValue("default", path, 1, 2, {} if listing else items)
            for path, items in variables.items()
            if (path.startswith(name) if listing else path == name)
        )
    )


def outcome_of(text, services=SERVICES, variables=VARIABLES, **settings):
    values = {}
    while True:
        outcome = render(
            RenderRequest(text.encode(), environment=ENVIRONMENT, values=values, **settings)
        )
        if not (unknown := [key for key in outcome.used if key not in values]):
            return outcome
        values |= {
            key: InputValue(answer(key.kind, key.name, services, variables)) for key in unknown
        }
