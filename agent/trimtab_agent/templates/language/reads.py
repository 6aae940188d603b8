"""What one render reads from outside its template."""

import hashlib

import msgspec

from trimtab_agent.templates.messages import MAX_INPUTS, InputKey, InputValue, RenderRequest
from trimtab_shared.gotemplate.values import Functions, from_bytes


class Reads:
    """Gives a render its inputs, and records which were used.

    A missing input reads as empty, so that one render can discover many missing inputs.
    """

    def __init__(self, request: RenderRequest) -> None:
        self._request = request
        self.has_consul = request.has_consul
        self._environment: dict[str, str] = {}
        self.used: dict[InputKey, InputValue | None] = {}
        self.awaited: set[InputKey] = set()
        self.warnings: dict[str, None] = {}
        self.empty_services: set[InputKey] = set()

    def get(self, key: InputKey) -> InputValue:
        key.name.encode()  # it crosses the link, so it must be UTF-8
        if key not in self.used and len(self.used) == MAX_INPUTS:
            raise OverflowError(f"the template reads more than {MAX_INPUTS} inputs")
        value = self.used[key] = self._request.values.get(key)
        if value is None:
            self.awaited.add(key)
        elif value.refusal:
            raise PermissionError(f"cannot read {key}: {value.refusal}")
        return value or InputValue()

    def digest(self) -> str:
        used = [(key, self.used[key]) for key in sorted(self.used)]
        read = (self._request.source, list(self._environment.values()), used)
        return hashlib.sha256(msgspec.msgpack.encode(read, order="sorted")).hexdigest()

    def functions(self) -> Functions:
        return {
            "env": self.env,
            "envOrDefault": self._env_or_default,
            "file": self._file,
            "mustEnv": self._must_env,
        }

    def env(self, name: str) -> str:
        return self._env_or_default(name, "")

    def _env_or_default(self, name: str, default: str) -> str:
        if name not in self._request.environment:
            return default
        return self._environment.setdefault(name, self._request.environment[name])

    def _must_env(self, name: str) -> str:
        if not self.env(name):
            raise ValueError(f"{name} is empty or not set")
        return self.env(name)

    def _file(self, path: str) -> str:
        key = InputKey("file", path)
        content = self.get(key).content
        if content is None:
            self.awaited.add(key)
        return from_bytes(content or b"")
