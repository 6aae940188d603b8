"""A task's `config` block, typed for each driver that trimtab runs."""

from difflib import get_close_matches
from functools import cache
from typing import Any, Literal

import msgspec
from msgspec import inspect


class DriverConfigError(ValueError):
    """`key` is the dotted path of the fault within the block, or empty for the block as a whole."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class _Block(msgspec.Struct, frozen=True, kw_only=True):
    pass


class RawExecConfig(_Block, frozen=True, kw_only=True):
    command: str
    args: tuple[str, ...] = ()
    work_dir: str = ""
    denied_envvars: tuple[str, ...] = ()  # globs
    oom_score_adj: int = 0


class RegistryAuth(_Block, frozen=True, kw_only=True):
    username: str = ""
    password: str = ""
    email: str = ""
    server_address: str = ""


class Device(_Block, frozen=True, kw_only=True):
    host_path: str
    container_path: str = ""
    cgroup_permissions: str = "rwm"


class Logging(_Block, frozen=True, kw_only=True):
    type: str = ""
    driver: str = ""  # another spelling of `type`
    config: dict[str, str] = {}


class Healthchecks(_Block, frozen=True, kw_only=True):
    disable: bool = False


class BindOptions(_Block, frozen=True, kw_only=True):
    propagation: str = ""


class TmpfsOptions(_Block, frozen=True, kw_only=True):
    size: int = 0
    mode: int = 0


class VolumeDriver(_Block, frozen=True, kw_only=True):
    name: str = ""
    options: dict[str, str] = {}


class VolumeOptions(_Block, frozen=True, kw_only=True):
    no_copy: bool = False
    labels: dict[str, str] = {}
    driver_config: VolumeDriver | None = None


class Mount(_Block, frozen=True, kw_only=True):
    type: Literal["volume", "bind", "tmpfs"] = "volume"
    target: str
    source: str = ""
    readonly: bool = False
    bind_options: BindOptions | None = None
    tmpfs_options: TmpfsOptions | None = None
    volume_options: VolumeOptions | None = None


class DockerConfig(_Block, frozen=True, kw_only=True):
    image: str
    load: str = ""  # an image archive in the task's `local` directory
    auth: RegistryAuth | None = None
    auth_soft_fail: bool = False
    force_pull: bool = False
    image_pull_timeout: str = ""  # a duration; the agent's own setting when empty

    command: str = ""
    args: tuple[str, ...] = ()
    entrypoint: tuple[str, ...] = ()
    work_dir: str = ""
    labels: dict[str, str] = {}
    init: bool = False
    tty: bool = False
    interactive: bool = False
    logging: Logging | None = None
    healthchecks: Healthchecks | None = None
    runtime: str = ""

    ports: tuple[str, ...] = ()
    port_map: dict[str, int] = {}
    network_mode: str = ""
    network_aliases: tuple[str, ...] = ()
    hostname: str = ""
    ipv4_address: str = ""
    ipv6_address: str = ""
    mac_address: str = ""
    advertise_ipv6_address: bool = False
    dns_servers: tuple[str, ...] = ()
    dns_search_domains: tuple[str, ...] = ()
    dns_options: tuple[str, ...] = ()
    extra_hosts: tuple[str, ...] = ()

    volumes: tuple[str, ...] = ()
    volume_driver: str = ""
    mount: tuple[Mount, ...] = ()
    mounts: tuple[Mount, ...] = ()  # the old spelling
    devices: tuple[Device, ...] = ()
    readonly_rootfs: bool = False
    storage_opt: dict[str, str] = {}

    privileged: bool = False
    cap_add: tuple[str, ...] = ()
    cap_drop: tuple[str, ...] = ()
    security_opt: tuple[str, ...] = ()
    group_add: tuple[str, ...] = ()
    pid_mode: str = ""
    ipc_mode: str = ""
    uts_mode: str = ""
    userns_mode: str = ""
    cgroupns: str = ""
    sysctl: dict[str, str] = {}

    memory_hard_limit: int = 0  # MB
    cpu_hard_limit: bool = False
    cpu_cfs_period: int = 100_000  # microseconds
    cpuset_cpus: str = ""
    pids_limit: int = 0
    shm_size: int = 0  # bytes
    oom_score_adj: int = 0
    ulimit: dict[str, str] = {}  # "soft:hard", or one number for both


DriverConfig = DockerConfig | RawExecConfig
DRIVERS: dict[str, type[DriverConfig]] = {"docker": DockerConfig, "raw_exec": RawExecConfig}


def decode_driver_config(
    driver: str, config: dict[str, Any], *, interpolated: bool = False
) -> DriverConfig:
    """Type a `Task.config`, or raise `DriverConfigError`.

    Until it is `interpolated`, a `${...}` may stand for a number, a boolean or a keyword; such a
    key reads as its default.
    """
    if driver not in DRIVERS:
        raise DriverConfigError("", f'trimtab has no "{driver}" driver, only docker and raw_exec')
    decoded: DriverConfig = _Decoder(interpolated).value(config, _shape(driver), "")
    return decoded


@cache
def _shape(driver: str) -> inspect.Type:
    return inspect.type_info(DRIVERS[driver])


class _Decoder:
    def __init__(self, interpolated: bool) -> None:
        self._interpolated = interpolated

    def value(self, value: Any, shape: inspect.Type, key: str) -> Any:
        match shape:
            case inspect.UnionType(types=types):
                block = next(one for one in types if not isinstance(one, inspect.NoneType))
                return None if value == [] else self.value(value, block, key)
            case inspect.StructType():
                return self._block(value, shape, key)
            case inspect.DictType(value_type=item):
                entries = _entries(value, key).items()
                return {
                    name: self.value(entry, item, f"{key}.{name}")
                    for name, entry in entries
                    if not self._is_absent(entry, item)
                }
            case inspect.VarTupleType(item_type=item):
                if isinstance(value, dict) and isinstance(item, inspect.StructType):
                    value = [value]
                if not isinstance(value, list | tuple):
                    raise _mismatch(key, "a list", value)
                return tuple(self.value(entry, item, key) for entry in value)
        return _scalar(value, shape, key)

    def _block(self, value: Any, shape: inspect.StructType, key: str) -> Any:
        if isinstance(value, list | tuple) and len(value) > 1:
            raise DriverConfigError(key, f'only one "{key}" block is allowed')
        prefix = f"{key}." if key else ""
        fields = {field.name: field for field in shape.fields}
        values = {}
        for name, entry in _entries(value, key).items():
            if name not in fields:
                nearest = get_close_matches(str(name), fields, n=1, cutoff=0.5)
                hint = f'; did you mean "{nearest[0]}"?' if nearest else ""
                raise DriverConfigError(f"{prefix}{name}", f'unknown key "{prefix}{name}"{hint}')
            if not self._is_absent(entry, fields[name].type):
                values[name] = self.value(entry, fields[name].type, prefix + name)
        for name, field in fields.items():
            if field.required and not values.get(name):
                raise DriverConfigError(key, f'"{prefix}{name}" is required')
        return shape.cls(**values)

    def _is_absent(self, value: Any, shape: inspect.Type) -> bool:
        if isinstance(shape, inspect.LiteralType) and value == "":
            return True
        return value is None or (
            not self._interpolated
            and isinstance(shape, inspect.IntType | inspect.BoolType | inspect.LiteralType)
            and isinstance(value, str)
            and "${" in value
        )


def _entries(value: Any, key: str) -> dict[str, Any]:
    """An object, or the blocks that add up to one."""
    parts = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(part, dict) for part in parts):
        raise _mismatch(key, "a block or a map", value)
    return {name: entry for part in parts for name, entry in part.items()}


def _scalar(value: Any, shape: inspect.Type, key: str) -> str | int | bool:
    text = _text(value)
    match shape:
        case inspect.BoolType():
            if text not in ("true", "false"):
                raise _mismatch(key, "true or false", value)
            return text == "true"
        case inspect.IntType():
            digits = (text or "").removeprefix("-")
            if text is None or not (digits.isdecimal() and len(digits) < 19):
                raise _mismatch(key, "a whole number", value)
            return int(text)
        case inspect.LiteralType(values=choices) if text not in choices:
            raise _mismatch(key, "one of " + ", ".join(map(str, choices)), value)
    if text is None:
        raise _mismatch(key, "a string", value)
    return text


def _text(value: Any) -> str | None:
    """A scalar as HCL would turn it into a string."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value) if isinstance(value, str | int | float) else None


def _mismatch(key: str, wanted: str, value: Any) -> DriverConfigError:
    kinds = {list: "a list", tuple: "a list", dict: "a map", type(None): "null"}
    found = kinds.get(type(value)) or f'"{_text(value)}"'
    return DriverConfigError(key, f'"{key or "config"}" must be {wanted}, not {found}')
