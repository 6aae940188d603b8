"""The credentials with which the agent pulls an image."""

import json
from pathlib import Path

from docker import auth
from docker.errors import DockerException

from trimtab_agent.core.driver import TaskError
from trimtab_agent.drivers.docker.engine import Json
from trimtab_shared.config.plugins import DockerAuth
from trimtab_shared.limited_files import read_limited
from trimtab_shared.model.drivers.docker import RegistryAuth


def credentials_for(image: str, own: RegistryAuth | None, settings: DockerAuth) -> Json:
    """Return the registry credentials for `image`, or an empty dict if there are none.

    The first of these that has any is used: the task's auth block, the agent's auth file, its
    credential helper, and the Docker config of the agent's user.

    They are looked up for each pull, so a renewed password needs no restart. Raises `TaskError`.
    """
    if own and (own.username or own.password):
        return {
            "username": own.username,
            "password": own.password,
            "email": own.email,
            "serveraddress": own.server_address,
        }
    registry = auth.resolve_index_name(auth.split_repo_name(image)[0])
    try:
        found = None
        if settings.config:
            written = json.loads(read_limited(Path(settings.config)))
            found = written and auth.load_config(None, written).resolve_authconfig(registry)
        if not found and settings.helper:
            found = auth.AuthConfig({"credsStore": settings.helper}).resolve_authconfig(registry)
        return dict(found or auth.load_config().resolve_authconfig(registry) or {})
    except (OSError, ValueError, LookupError, AttributeError, DockerException) as error:
        message = f"cannot look up the credentials for {registry}: {error}"
        raise TaskError(message, retryable=True) from error
