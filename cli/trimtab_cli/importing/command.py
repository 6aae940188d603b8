"""The command's flags and its report."""

import sys
from collections import Counter
from typing import Any

from trimtab_cli.api import ApiClient, ConnectionOptions, Json
from trimtab_cli.command import command
from trimtab_cli.errors import CliError, RequestRefused
from trimtab_cli.flags import flag, switch
from trimtab_cli.importing.importer import Importer, ImportItem, ImportOutcome, inventory
from trimtab_cli.importing.nomad import NomadReader
from trimtab_cli.moves import qualified
from trimtab_cli.output import Bar, Styled, print_json, say, warn
from trimtab_cli.progress import Progress

_STYLES = {
    "created": "green",
    "replaced": "green",
    "same": "dim",
    "skipped": "dim",
    "differs": "yellow",
    "refused": "red",
}
INCOMPLETE_IMPORT = 2


@command(
    "trimtab import -from=http://nomad.internal:4646 -dry-run",
    "trimtab import -from=https://nomad.internal:4646 -from-ca-cert=ca.pem -namespace=shop",
    "trimtab import -from=http://nomad.internal:4646 -job=web -job=worker",
)
@flag(
    "-from", "from_address", metavar="URL", required=True, help="The address of Nomad's HTTP API."
)
@flag(
    "-from-token",
    metavar="SECRET",
    envvar="TRIMTAB_FROM_TOKEN",
    help="A Nomad token. -token is never sent there. [TRIMTAB_FROM_TOKEN]",
)
@flag("-from-ca-cert", metavar="FILE", help="As -ca-cert, for Nomad.")
@flag("-from-client-cert", metavar="FILE", help="As -client-cert, for Nomad.")
@flag("-from-client-key", metavar="FILE", help="As -client-key, for Nomad.")
@flag("-from-tls-server-name", metavar="NAME", help="As -tls-server-name, for Nomad.")
@flag(
    "-job", "jobs", metavar="ID", multiple=True, help="Of the jobs, copy only this one. Repeatable."
)
@switch("-no-jobs", help="Copy only namespaces, policies and variables.")
@switch("-dry-run", help="Report what would be copied or refused, and write nothing.")
@switch("-overwrite", help="Replace objects that already exist in trimtab and differ.")
@switch("-json", "as_json", help="Print the report as JSON.")
def import_command(
    api: ApiClient,
    jobs: tuple[str, ...],
    no_jobs: bool,
    dry_run: bool,
    overwrite: bool,
    as_json: bool,
    **source: Any,
) -> int:
    """Copy namespaces, ACL policies, variables and jobs from a running Nomad.

    The jobs start in trimtab at once. Nomad is not changed, so they then run in both clusters.
    The command is safe to repeat.
    Every namespace is copied unless -namespace names one.

    Exits with 2 if something is refused or differs, and with 1 on any other failure.
    """
    if jobs and no_jobs:
        raise CliError("Give either -job or -no-jobs.")
    _check_is_trimtab(api)
    given = {name.removeprefix("from_"): value for name, value in source.items() if value}
    nomad = NomadReader(ConnectionOptions(**given))
    namespace = api.connection.namespace or "*"
    items = list(inventory(nomad, namespace))
    if not nomad.sees_everything():
        warn("-from-token is not a management token, so Nomad may hide objects from the import.")
    if namespace != "*":
        if not items:
            raise CliError(f'Nomad shows no namespace "{namespace}".')
        warn(f"Only the namespace \"{namespace}\" is read; -namespace='*' reads all.")
    if jobs or no_jobs:
        items = _with_only_jobs(items, jobs)
    importer = Importer(nomad, api, dry_run=dry_run, overwrite=overwrite)
    if as_json:
        outcomes = [importer.copy(item) for item in items]
        print_json(list(map(_item_json, items, outcomes)))
    else:
        outcomes = _import_with_progress(importer, items, dry_run)
    left = any(outcome.result in ("refused", "differs") for outcome in outcomes)
    return INCOMPLETE_IMPORT if left else 0


def _with_only_jobs(items: list[ImportItem], jobs: tuple[str, ...]) -> list[ImportItem]:
    """Leave out the other jobs. Raises CliError unless each ID names exactly one job."""
    for job in jobs:
        namespaces = [item.namespace for item in items if (item.kind, item.name) == ("job", job)]
        if not namespaces:
            raise CliError(f'Nomad shows no job "{job}".')
        if len(namespaces) > 1:
            listed = ", ".join(sorted(namespaces))
            raise CliError(f'Several namespaces have a job "{job}": {listed}. Give -namespace.')
    return [item for item in items if item.kind != "job" or item.name in jobs]


def _check_is_trimtab(api: ApiClient) -> None:
    """Raise CliError unless the target is trimtab: NOMAD_ADDR may still point at Nomad."""
    try:
        api.get("/operator/rebalance")
    except RequestRefused as error:
        if error.status == 404:
            raise CliError(
                f"{api.address}, which would be written to, is not a trimtab server. Name one "
                "with -address or TRIMTAB_ADDR; without them NOMAD_ADDR is used."
            ) from None


def _import_with_progress(
    importer: Importer, items: list[ImportItem], dry_run: bool
) -> list[ImportOutcome]:
    outcomes = []
    with Progress("What was copied stays. Run the command again for the rest.") as progress:
        for item in items:
            outcomes.append(outcome := importer.copy(item))
            cluster_wide = item.kind in ("namespace", "policy")
            name = item.name if cluster_wide else qualified(item.namespace, item.name)
            result = Styled(f"{outcome.result:9}", _STYLES[outcome.result])
            notes = (f"\n{'':21}{note}" for note in outcome.notes)
            progress.event(result, f"{item.kind} ", Styled(name, "bold"), *notes)
            if sys.stdout.isatty():  # in a pipe, the line for each item is enough
                done, total = len(outcomes), len(items)
                progress.bars([Bar("Import", done, total, f"{done} of {total}")])
    tally = Counter[str](outcome.result for outcome in outcomes)
    counts = ", ".join(f"{tally[result]} {result}" for result in _STYLES if tally[result])
    lead = "Dry run, nothing was written" if dry_run else "Done"
    say("\n", Styled(lead, "bold"), ": ", counts or "Nomad shows nothing to copy")
    return outcomes


def _item_json(item: ImportItem, outcome: ImportOutcome) -> Json:
    return {
        "Kind": item.kind,
        "Namespace": item.namespace,
        "Name": item.name,
        "Result": outcome.result,
        "Notes": list(outcome.notes),
    }
