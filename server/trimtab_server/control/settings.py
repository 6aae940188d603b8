"""Commands on the cluster's identity and its scheduler settings."""

import msgspec

from trimtab_server.state.draft import Draft
from trimtab_server.state.errors import Refused
from trimtab_server.state.records.cluster import Namespace
from trimtab_shared.model.settings import SchedulerSettings, SchedulerValues


def initialise(draft: Draft) -> None:
    """A new store, or a restored one, whose ID was cleared, gets an identity."""
    if not draft.state.header.id:
        draft.update(draft.state.header, id=draft.new_id())
    if draft.state.namespaces.find("default") is None:
        description = "The namespace of jobs that name none"
        draft.add(Namespace(key=draft.new_key(), name="default", description=description))


def apply_file(draft: Draft, values: SchedulerValues) -> None:
    """A value set through the API holds until its key changes in the file."""
    settings = draft.state.settings
    if values != settings.from_file:
        unchanged = {k for k in settings.from_api if values.get(k) == settings.from_file.get(k)}
        from_api = {k: v for k, v in settings.from_api.items() if k in unchanged}
        draft.update(settings, from_file=values, from_api=from_api)


def apply_request(draft: Draft, values: SchedulerValues, *, cas: int | None = None) -> bool:
    """Changes only the keys that it carries. False if `cas` is not the settings' index."""
    settings = draft.state.settings
    if cas is not None and cas != settings.modify_index:
        return False
    try:
        msgspec.convert(values, SchedulerSettings)
    except msgspec.ValidationError as error:
        raise Refused(f"scheduler configuration: {error}") from error
    draft.update(settings, from_api=settings.from_api | values)
    return True
