"""A task's environment, and the `${...}` references that are resolved on the node."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from trimtab_agent.core.driver import TaskError
from trimtab_agent.core.records import AllocSpec
from trimtab_shared.hcl import HclError, Scope
from trimtab_shared.hcl.source import LimitError
from trimtab_shared.model.allocation import BoundPort
from trimtab_shared.model.node import NodeInfo
from trimtab_shared.model.task import Task

_NAME = r'(?:env\["([^"]+)"\]|([\w.\-]+))'
_REFERENCE = re.compile(rf"\$\{{{_NAME}\}}")
# A driver's config is read as HCL once more, so it has escapes, and may have spaces in a reference.
_IN_CONFIG = re.compile(rf"\$\$\{{|%%\{{|\$\{{ *{_NAME} *\}}")
_NOT_IN_A_NAME = re.compile(rb"[^A-Za-z0-9_.]")
# Nomad does not replace special characters of a port's label in these variables. So each is set
# twice: with the label as written, and with those characters replaced.
_WITH_PLAIN_LABEL = ("HOST_IP", "HOST_ADDR", "ALLOC_PORT")
_NOT_SECRET = ("NOMAD_UNIX_ADDR", "VAULT_NAMESPACE")
_SHORTEST_SECRET = 4  # hiding every "1" would only make a message unreadable


@dataclass(frozen=True, slots=True)
class Environment:
    variables: Mapping[str, str]  # what the task is given
    node: Mapping[str, str]  # `node.*`, `attr.*`, `meta.*` and `secret.*`: only for references
    inherited: Mapping[str, str] = field(default_factory=dict)

    def interpolate(self, text: str) -> str:
        """Replace the `${...}` references in `text`.

        An unknown reference is left as it is, since it may be meant for a shell.
        """
        return _REFERENCE.sub(self._resolve, text) if "${" in text else text

    def interpolate_all(self, value: Any) -> Any:
        return _map_strings(value, self.interpolate)

    def interpolate_config(self, config: dict[str, Any]) -> Any:
        """Evaluate each string in a driver's config as an HCL template. Raises `TaskError`.

        A string that cannot be evaluated may be meant for a shell. Only its references are
        replaced, and its `$${` and `%%{` unescaped.
        """
        scope = cache(self.scope)

        def replacement(found: re.Match[str]) -> str:
            return self._resolve(found) if found.lastindex else found[0][1:]

        def evaluate(text: str) -> Any:
            if _has_expression(text):
                from trimtab_shared.hcl.on_node import evaluate_text  # few agents need it

                try:
                    return evaluate_text(text, scope())
                except LimitError as error:
                    message = f"Cannot evaluate the task's config: {error.message}"
                    raise TaskError(message, event="Failed Validation") from None
                except HclError:
                    pass
            return _IN_CONFIG.sub(replacement, text)

        return _map_strings(config, evaluate)

    def scope(self) -> Scope:
        from trimtab_shared.hcl.on_node import node_scope

        return node_scope({**self.inherited, **self.node, **self.variables})

    def _resolve(self, reference: re.Match[str]) -> str:
        name = reference[1] or reference[2]
        for source in (self.variables, self.node, self.inherited):
            if name in source:
                return source[name]
        return self.variables.get(_as_name(name), reference[0])


@dataclass(frozen=True, slots=True)
class TaskDirectories:
    """Where a task sees its directories."""

    alloc: str = "/alloc"
    local: str = "/local"
    secrets: str = "/secrets"

    @classmethod
    def on_host(cls, task_dir: Path) -> "TaskDirectories":
        return cls(f"{task_dir.parent}/alloc", f"{task_dir}/local", f"{task_dir}/secrets")


def node_variables(node: NodeInfo, meta: Mapping[str, str], region: str) -> dict[str, str]:
    return {
        "node.unique.id": node.id,
        "node.unique.name": node.name,
        "node.datacenter": node.datacenter,
        "node.region": region,
        "node.class": node.node_class,
        "node.pool": node.node_pool,
        **{f"attr.{name}": value for name, value in node.attributes.items()},
        **{f"meta.{name}": value for name, value in meta.items()},
    }


def group_environment(spec: AllocSpec, node: Mapping[str, str]) -> Environment:
    variables = _alloc_variables(spec, node) | _port_variables(spec.assignment.ports, "")
    meta = _meta_variables(spec.job.meta | spec.group.meta, Environment(variables, node))
    return Environment(variables | meta, node)


def task_environment(
    spec: AllocSpec,
    task: Task,
    node: Mapping[str, str],
    directories: TaskDirectories,
    cpu: Mapping[str, str],
    inherited: Mapping[str, str],
    rendered: Mapping[str, str],
    credentials: Mapping[str, str] | None = None,
) -> Environment:
    """Build the environment of a task.

    `cpu` has the variables about its CPU, which depend on the node.
    `rendered` comes from templates with `env = true`, and overrides all other variables. Of
    `credentials`, those named `secret.*` are only for references.
    """
    variables = {
        **_alloc_variables(spec, node),
        **_port_variables(spec.assignment.ports, task.name),
        "NOMAD_TASK_NAME": task.name,
        "NOMAD_ALLOC_DIR": directories.alloc,
        "NOMAD_TASK_DIR": directories.local,
        "NOMAD_SECRETS_DIR": directories.secrets,
        **cpu,
        "NOMAD_MEMORY_LIMIT": str(task.resources.memory_mb),
    }
    if spec.assignment.oversubscribe and task.resources.memory_max_mb > 0:
        variables["NOMAD_MEMORY_MAX_LIMIT"] = str(task.resources.memory_max_mb)
    if credentials:
        secrets = {name: value for name, value in credentials.items() if name.startswith("secret.")}
        variables |= {name: value for name, value in credentials.items() if name not in secrets}
        node = {**node, **secrets}
    environment = Environment(variables, node, inherited)
    variables |= _meta_variables(spec.job.meta | spec.group.meta | task.meta, environment)
    variables |= rendered
    variables |= environment.interpolate_all(task.env)
    variables |= rendered
    return environment


def hide_rendered(
    text: str, task: Task, rendered: Mapping[str, str], environment: Callable[[], Environment]
) -> str:
    """Puts `${NAME}` back where a driver's message repeats a value that a template set.

    Such a value may be a secret. Only one that the task refers to can reach a message. What an
    expression computes from it is hidden too.
    """
    references: dict[str, str] = {}
    scope = cache(lambda: environment().scope())

    def collect(setting: str) -> str:
        for found in _IN_CONFIG.finditer(setting):
            name = found[1] or found[2] or ""
            value = rendered.get(name) or rendered.get(_as_name(name), "")
            if len(value) >= _SHORTEST_SECRET:
                references[value] = f"${{{name}}}"
        if _has_expression(setting) and any(name in setting for name in rendered):
            from trimtab_shared.hcl.on_node import computed_parts

            with suppress(HclError):
                for part in computed_parts(setting, scope()):
                    if len(part) >= _SHORTEST_SECRET:
                        references.setdefault(part, "${...}")
        return setting

    _map_strings((task.config, task.env, task.user), collect)
    return _replace_values(text, references)


def hide_credentials(text: str, credentials: Mapping[str, str]) -> str:
    """Puts `${NAME}` where a message repeats a token or a secret, also in quotes or in a URL."""
    references = {
        spelling: f"${{{name}}}"
        for name, value in credentials.items()
        if len(value) >= _SHORTEST_SECRET and name not in _NOT_SECRET
        for spelling in (value, repr(value)[1:-1], quote(value), quote(value, safe=""))
    }
    return _replace_values(text, references)


def _replace_values(text: str, references: Mapping[str, str]) -> str:
    if not references:
        return text
    longest_first = sorted(references, key=len, reverse=True)
    return re.sub("|".join(map(re.escape, longest_first)), lambda at: references[at[0]], text)


def inner_port(port: BoundPort) -> int:
    """Return the port number that the task listens on, which `to` may set."""
    return port.to if port.to > 0 else port.number


def port_variable(label: str) -> str:
    return _as_name(f"NOMAD_PORT_{label}")


def host_and_port(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def _alloc_variables(spec: AllocSpec, node: Mapping[str, str]) -> dict[str, str]:
    variables = {
        "NOMAD_ALLOC_ID": spec.id,
        "NOMAD_SHORT_ALLOC_ID": spec.id[:8],
        "NOMAD_ALLOC_NAME": spec.reservation.name,
        "NOMAD_ALLOC_INDEX": str(spec.assignment.index),
        "NOMAD_GROUP_NAME": spec.group.name,
        "NOMAD_JOB_ID": spec.job.id,
        "NOMAD_JOB_NAME": spec.job.name or spec.job.id,
        "NOMAD_NAMESPACE": spec.job.namespace,
        "NOMAD_DC": node["node.datacenter"],
        "NOMAD_REGION": node["node.region"],
    }
    if spec.job.parent_id:
        variables["NOMAD_JOB_PARENT_ID"] = spec.job.parent_id
    return variables


def _port_variables(ports: Iterable[BoundPort], task: str) -> dict[str, str]:
    variables = {}
    for port in ports:
        label = port.label if port.task in ("", task) else f"{port.task}_{port.label}"
        outside = host_and_port(port.address, port.number)
        for kind, value in (
            ("IP", port.address),
            ("HOST_IP", port.address),
            ("PORT", inner_port(port)),
            ("ALLOC_PORT", inner_port(port)),
            ("HOST_PORT", port.number),
            ("ADDR", outside),
            ("HOST_ADDR", outside),
        ):
            variables[_as_name(f"NOMAD_{kind}_{label}")] = str(value)
            if kind in _WITH_PLAIN_LABEL and "=" not in label:
                variables[f"NOMAD_{kind}_{label}"] = str(value)
    return variables


def _meta_variables(meta: Mapping[str, str], environment: Environment) -> dict[str, str]:
    resolved: dict[str, str] = environment.interpolate_all(dict(meta))
    return {
        _as_name(f"NOMAD_META_{spell(key)}"): value
        for spell in (str.upper, str)
        for key, value in resolved.items()
    }


def _has_expression(text: str) -> bool:
    """Whether a string in a driver's config has more than references and escapes."""
    return bool(re.search(r"[$%]\{", _IN_CONFIG.sub(" ", text)))


def _as_name(text: str) -> str:
    return _NOT_IN_A_NAME.sub(b"_", text.encode()).decode()


def _map_strings(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {str(change(key)): _map_strings(entry, change) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_map_strings(entry, change) for entry in value)
    return value
