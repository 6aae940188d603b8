"""The Nomad that is copied from. It is only ever read."""

import re
from typing import Any

from trimtab_cli.api import ApiClient, ConnectionOptions, Json, segment
from trimtab_cli.errors import CliError, RequestRefused

# Nomad adds constraints on these to a job with Consul services or a bridge network. trimtab does
# both by itself, so its nodes lack the attributes and such a job would never be placed.
_FOREIGN_ATTRIBUTE = re.compile(
    r"\$\{attr\.(consul\.([\w-]+\.)?version|plugins\.cni\.version\..+)\}"
)

ACLS_OFF = "ACL support disabled"  # in a refusal, from Nomad and from trimtab


class NomadReader:
    def __init__(self, connection: ConnectionOptions) -> None:
        self._api = ApiClient(connection)

    def sees_everything(self) -> bool:
        """Whether the token may read everything. Nomad omits the rest from lists with no error."""
        try:
            token = self._api.get("/acl/token/self") or {}
        except RequestRefused as error:
            return ACLS_OFF in error.body
        return token.get("Type") == "management" or token.get("AccessorID") == "acls-disabled"

    def listed(self, kind: str, namespace: str) -> list[Json]:
        try:
            found = self._api.get(f"/{kind}", namespace=namespace)
        except CliError as error:
            raise _unreadable(f"list the {kind}", error) from None
        if not isinstance(found, list | None):
            raise CliError(f"{self._api.address} does not answer as Nomad does. Check -from.")
        return found or []

    def policies(self) -> list[Json]:
        """Each ACL policy that the token may read, whole."""
        try:
            stubs = self._api.get("/acl/policies") or []
            return [self._api.get(f"/acl/policy/{segment(each['Name'])}") for each in stubs]
        except CliError as error:
            if isinstance(error, RequestRefused) and ACLS_OFF in error.body:
                return []
            raise _unreadable("read the ACL policies", error) from None

    def variable(self, stub: Json) -> Json:
        return self._read(f"/var/{segment(stub['Path'])}", stub["Namespace"])

    def job(self, stub: Json) -> Json:
        return self._read(f"/job/{segment(stub['ID'])}", stub["Namespace"])

    def submission(self, job: Json) -> Json | None:
        """The file that the job came from, if Nomad kept it."""
        path = f"/job/{segment(job['ID'])}/submission"
        try:
            return self._read(path, job["Namespace"], version=job["Version"])
        except RequestRefused as error:
            if error.status != 404:
                raise
            return None

    def _read(self, path: str, namespace: str, **query: Any) -> Json:
        """Read one record. RequestRefused skips that record; any other CliError ends the import."""
        try:
            return dict(self._api.get(path, namespace=namespace, **query))
        except RequestRefused as error:
            raise RequestRefused(
                f"Nomad answered: {error.body}", error.status, error.body
            ) from None
        except CliError as error:
            raise _unreadable(f"read {path}", error) from None


def adapt(job: Json) -> list[str]:
    """Remove the settings of `job` that only apply in Nomad, and return notes for the operator."""
    job["Region"] = ""  # this cluster has one region, whatever its name
    dropped = set()
    for group in job["TaskGroups"]:
        for part in (group, *group["Tasks"]):
            given = part.get("Constraints") or []
            foreign = {c["LTarget"] for c in given if _FOREIGN_ATTRIBUTE.fullmatch(c["LTarget"])}
            part["Constraints"] = [each for each in given if each["LTarget"] not in foreign]
            dropped |= foreign
            for service in part.get("Services") or ():
                service.pop("Namespace", None)  # Consul's, which Nomad fills in
    return [f"left out: the constraints on {', '.join(sorted(dropped))}"] if dropped else []


def _unreadable(what: str, error: CliError) -> CliError:
    """Keep only the first line of `error`: the rest suggests flags for the trimtab server."""
    cause = error.message.partition("\n")[0]
    flags = "-from-token" if isinstance(error, RequestRefused) else "-from and its TLS flags"
    return CliError(f"Cannot {what} in Nomad: {cause}\nCheck {flags}.")
