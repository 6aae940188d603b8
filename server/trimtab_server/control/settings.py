"""Commands on the cluster's identity and its scheduler settings."""

import msgspec

from trimtab_server.state.errors import Refused
from trimtab_server.state.records.cluster import Namespace
from trimtab_server.state.transaction import Transaction
from trimtab_shared.model.settings import SchedulerSettings, SchedulerValues


def initialise(txn: Transaction) -> None:
    """Gives a new or restored cluster an ID, and creates the default namespace."""
    if not txn.state.header.id:
        txn.update(txn.state.header, id=txn.new_id())
    if txn.state.namespaces.find("default") is None:
        description = "The namespace of jobs that name none"
        txn.add(Namespace(key=txn.new_key(), name="default", description=description))


def apply_file(txn: Transaction, values: SchedulerValues) -> None:
    """Applies the config file's scheduler settings.

    A value set through the API holds until its key changes in the file.
    """
    settings = txn.state.settings
    if values != settings.from_file:
        unchanged = {k for k in settings.from_api if values.get(k) == settings.from_file.get(k)}
        from_api = {k: v for k, v in settings.from_api.items() if k in unchanged}
        txn.update(settings, from_file=values, from_api=from_api)


def apply_request(txn: Transaction, values: SchedulerValues, *, cas: int | None = None) -> bool:
    """Sets the scheduler settings that `values` names, and leaves the others.

    Returns False, and changes nothing, if `cas` is given and is not the settings' index.
    """
    settings = txn.state.settings
    if cas is not None and cas != settings.modify_index:
        return False
    try:
        msgspec.convert(values, SchedulerSettings)
    except msgspec.ValidationError as error:
        raise Refused(f"scheduler configuration: {error}") from error
    txn.update(settings, from_api=settings.from_api | values)
    return True
