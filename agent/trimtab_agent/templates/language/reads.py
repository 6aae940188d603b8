"""What one render reads from outside its template."""

import hashlib

import msgspec

from trimtab_agent.templates.language.values import Functions, from_bytes
from trimtab_agent.templates.messages import MAX_INPUTS, Job, Key, Value


class Reads:
    """An input that the job lacks reads as empty, so that one pass finds many of them."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._environment: dict[str, str] = {}
        self.used: dict[Key, Value | None] = {}
        self.awaited: set[Key] = set()
        self.warnings: dict[str, None] = {}
        self.empty_services: set[Key] = set()

    def get(self, key: Key) -> Value:
        key.name.encode()  # it crosses the link, so it must be UTF-8
        if key not in self.used and len(self.used) == MAX_INPUTS:
            raise OverflowError(f"the template reads more than {MAX_INPUTS} inputs")
        value = self.used[key] = self._job.values.get(key)
        if value is None:
            self.awaited.add(key)
        elif value.refusal:
            raise PermissionError(f"cannot read {key}: {value.refusal}")
        return value or Value()

    def digest(self) -> str:
        used = [(key, self.used[key]) for key in sorted(self.used)]
        read = (self._job.source, list(self._environment.values()), used)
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
        if name not in self._job.environment:
            return default
        return self._environment.setdefault(name, self._job.environment[name])

    def _must_env(self, name: str) -> str:
        if not self.env(name):
            raise ValueError(f"{name} is empty or not set")
        return self.env(name)

    def _file(self, path: str) -> str:
        key = Key("file", path)
        content = self.get(key).content
        if content is None:
            self.awaited.add(key)
        return from_bytes(content or b"")
