"""A job without the credentials that it may hold. Events are passed on to logs and chat rooms."""

import re
from typing import Any

from msgspec.structs import replace

from trimtab_shared.model.job import Job
from trimtab_shared.model.task import Artifact, Task

HIDDEN = "<hidden>"
_LOGIN_OR_QUERY = re.compile(r"(?<=://)[^/]*(?=@)|(?<=\?).+")


def without_credentials(spec: Job) -> Job:
    groups = (replace(group, tasks=tuple(map(_task, group.tasks))) for group in spec.groups)
    return replace(spec, groups=tuple(groups))


def _task(task: Task) -> Task:
    config = {key: _hide(value) if key == "auth" else value for key, value in task.config.items()}
    return replace(task, config=config, artifacts=tuple(map(_artifact, task.artifacts)))


def _artifact(artifact: Artifact) -> Artifact:
    return replace(
        artifact,
        source=_LOGIN_OR_QUERY.sub(HIDDEN, artifact.source),
        options=_hide(artifact.options),
        headers=_hide(artifact.headers),
    )


def _hide(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _hide(item) for key, item in value.items()}
    return [_hide(item) for item in value] if isinstance(value, list | tuple) else HIDDEN
