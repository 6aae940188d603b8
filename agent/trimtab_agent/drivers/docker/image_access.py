"""Who may run an image that a job's own credentials or archive brought to this host.

The engine lets anyone run any image that it has, so the agent keeps this record beside it.
"""

import hashlib
import logging
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import TypeGuard

import msgspec

from trimtab_agent.drivers.docker.engine import Json
from trimtab_shared.directories import write_private
from trimtab_shared.model.drivers.docker import RegistryAuth

log = logging.getLogger(__name__)

# A "user" here is whoever may run an image: a job, an allocation, or a hash of credentials. This
# one stands for a pull without a task's credentials, since every job may use the agent's own.
ANYONE = ""


class _PrivateImage(msgspec.Struct):
    names: set[str] = set()  # the names by which jobs pulled it
    users: set[str] = set()  # jobs, allocations, and hashes of credentials


class UnfinishedPull(msgspec.Struct, frozen=True):
    """A pull with a task's credentials, recorded before it starts.

    The engine shows an image before its pull returns, and the agent may die in between.
    """

    name: str
    user: str
    earlier_id: str  # the ID of the image that had this name before the pull


class _StoredAccess(msgspec.Struct):
    """The stored record. Its field names, and those of its parts, must not change."""

    salt: bytes = msgspec.field(default_factory=lambda: secrets.token_bytes(16))
    images: dict[str, _PrivateImage] = {}
    pulls: set[UnfinishedPull] = set()


class ImageAccess:
    def __init__(self, file: Path, pulled: dict[str, set[str]]) -> None:
        """Load the record from `file`.

        If it cannot be read, the owners of the images in `pulled` are unknown, so all are
        restricted.
        """
        self._file = file
        self._stored = _StoredAccess()
        try:
            self._stored = msgspec.json.decode(file.read_bytes(), type=_StoredAccess)
        except (OSError, msgspec.DecodeError) as error:
            if pulled:
                log.warning("new allocations will pull their images again: %s: %s", file, error)
            for id, names in pulled.items():
                self.restrict(id, names)

    def user_of(self, auth: RegistryAuth | None) -> str:
        """Return the user that stands for these credentials. It blocks.

        The user is a salted, slow hash, since the password may be a secret from a variable.
        """
        if not has_login(auth):
            return ANYONE
        login = msgspec.json.encode([auth.username, auth.password])
        return hashlib.scrypt(login, salt=self._stored.salt, n=1 << 13, r=8, p=1, dklen=16).hex()

    def allows(self, image: Json, name: str, users: Iterable[str] = ()) -> bool:
        """Whether one of `users` may run the image that the engine has found for `name`."""
        tags = {full_name(tag) for tag in image["RepoTags"] or ()}
        references = tags | {full_name(digest) for digest in image["RepoDigests"] or ()}
        arriving = {p.name for p in self._stored.pulls if p.earlier_id != image["Id"]} & references
        private = self._stored.images.get(image["Id"])
        if private is None:
            return not arriving or full_name(name) in tags - arriving
        tagged_by_operator = full_name(name) in tags - private.names - arriving
        return tagged_by_operator or not private.users.isdisjoint({ANYONE, *users})

    def has_grants(self, user: str) -> bool:
        return any(user in image.users for image in self._stored.images.values())

    def begin(self, pull: UnfinishedPull) -> None:
        self._stored.pulls.add(pull)

    def end(self, pull: UnfinishedPull) -> None:
        self._stored.pulls.discard(pull)

    def restrict(self, id: str, names: Iterable[str] = ()) -> None:
        self._stored.images.setdefault(id, _PrivateImage()).names.update(map(full_name, names))

    def grant(self, id: str, user: str) -> bool:
        """Let `user` run a restricted image. Return True if the record has changed."""
        private = self._stored.images.get(id)
        if private is None or user in private.users:
            return False
        private.users.add(user)
        return True

    def forget(self, id: str) -> None:
        self._stored.images.pop(id, None)

    def save(self) -> None:
        """Write the record to its file, or raise `OSError`."""
        self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private(self._file, msgspec.json.encode(self._stored))


def has_login(auth: RegistryAuth | None) -> TypeGuard[RegistryAuth]:
    return bool(auth and (auth.username or auth.password))


def full_name(name: str) -> str:
    """Return an image's canonical name: with its registry, and either a digest or a tag."""
    name, _, digest = name.partition("@")
    registry, slash, path = name.partition("/")
    if not slash or not (registry == "localhost" or {".", ":"} & set(registry)):
        registry, path = "docker.io", name
    if registry in ("docker.io", "index.docker.io"):
        registry, path = "docker.io", path if "/" in path else f"library/{path}"
    path, _, tag = path.partition(":")
    return f"{registry}/{path}@{digest}" if digest else f"{registry}/{path}:{tag or 'latest'}"
