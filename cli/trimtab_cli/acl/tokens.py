"""`trimtab acl bootstrap` and `trimtab acl token`."""

import click

from trimtab_cli.api import ApiClient, Json, segment
from trimtab_cli.command import command
from trimtab_cli.flags import Duration, flag, switch
from trimtab_cli.inputs import read_text
from trimtab_cli.lookup import NoMatch, only
from trimtab_cli.output import pairs, say, table
from trimtab_cli.view import View, with_view_flags

_TYPES = click.Choice(["client", "management"])
_accessor = click.argument("typed", metavar="ACCESSOR_ID")
_name = flag("-name", metavar="TEXT", help="What or whom the token is for.")
_policy = flag(
    "-policy", "policies", metavar="NAME", multiple=True, help="Attach a policy. Repeatable."
)


@command("trimtab acl bootstrap")
@click.argument("path", metavar="[FILE]", required=False)
@with_view_flags
def bootstrap(api: ApiClient, view: View, path: str | None) -> None:
    """Create the first management token. This works only once.

    FILE, or '-' for standard input, holds a UUID to use as the token's secret.
    """
    secret = read_text(path).strip() if path else ""
    if path and not secret:
        raise click.UsageError(f"{path} holds no secret.")
    _show_new(view, api.put("/acl/bootstrap", {"BootstrapSecret": secret}))


@command("trimtab acl token create -name=ci -policy=deploy -ttl=8h")
@_name
@_policy
@flag("-type", "kind", metavar="TYPE", type=_TYPES, default="client", help="client or management.")
@flag("-ttl", metavar="DURATION", type=Duration(), help="Its lifetime; unlimited by default.")
@switch("-global", "is_global", help="Accepted for compatibility: there is one region.")
@with_view_flags
def create(
    api: ApiClient,
    view: View,
    name: str | None,
    policies: tuple[str, ...],
    kind: str,
    ttl: int | None,
    is_global: bool,
) -> None:
    """Create a token, and show its secret, which cannot be read again."""
    _check_policies(api, policies)
    body = {"Name": name, "Type": kind, "Policies": policies, "Global": is_global}
    _show_new(view, api.put("/acl/token", body | {"ExpirationTTL": ttl}))


@command("trimtab acl token update -policy=deploy -policy=logs 8ba85cef")
@_accessor
@_name
@_policy
@flag("-type", "kind", metavar="TYPE", type=_TYPES, help="client or management.")
@with_view_flags
def update(
    api: ApiClient,
    view: View,
    typed: str,
    name: str | None,
    policies: tuple[str, ...],
    kind: str | None,
) -> None:
    """Change a token's name, type or policies. Its secret and its expiry stay."""
    _check_policies(api, policies)
    token = _find(api, typed)
    kind = kind or token["Type"]
    body = {
        "Name": token["Name"] if name is None else name,
        "Type": kind,
        "Policies": policies or (token["Policies"] if kind == "client" else None),
    }
    _show(view, api.put(f"/acl/token/{token['AccessorID']}", body))


@command("trimtab acl token list")
@with_view_flags
def list_tokens(api: ApiClient, view: View) -> None:
    """List the tokens."""
    tokens = api.get("/acl/tokens")
    if not view.dump(tokens):
        _table(view, tokens)


@command("trimtab acl token enable 8ba85cef", "trimtab acl token enable -all")
@click.argument("typed", metavar="[ACCESSOR_ID]...", nargs=-1)
@switch("-all", "everything", help="Enable every disabled token, and the anonymous policy.")
@with_view_flags
def enable(api: ApiClient, view: View, typed: tuple[str, ...], everything: bool) -> None:
    """Enable tokens that a restore has disabled. With no argument, list them.

    A server that is restored from empty cannot know which tokens were revoked after the snapshot
    was saved. Delete those, and enable the rest.
    """
    if typed and everything:
        raise click.UsageError("Give accessor IDs or -all, not both.")
    tokens, anonymous = ([_find(api, t) for t in typed], False) if typed else find_disabled(api)
    if typed or everything:
        accessors = [token["AccessorID"] for token in tokens]
        api.put("/acl/tokens/enable", {"Accessors": accessors, "Anonymous": anonymous})
        tokens = [token | {"Disabled": False} for token in tokens]
    if not view.dump(tokens):
        _table(view, tokens, empty="No token is disabled")
        if anonymous:
            say(f"The anonymous policy is {'enabled' if everything else 'disabled'}")


def find_disabled(api: ApiClient) -> tuple[list[Json], bool]:
    """The tokens that a restore has disabled, and whether the anonymous policy is disabled too."""
    tokens = [token for token in api.get("/acl/tokens") if token.get("Disabled")]
    return tokens, bool((api.find("/acl/policy/anonymous") or {}).get("Disabled"))


def _table(view: View, tokens: list[Json], empty: str = "No tokens") -> None:
    rows = [
        (view.id(t["AccessorID"]), t["Name"], t["Type"], _policies(t), _expiry(view, t))
        for t in tokens
    ]
    table(("Accessor ID", "Name", "Type", "Policies", "Expires"), rows, empty=empty)


@command("trimtab acl token info 8ba85cef")
@_accessor
@with_view_flags
def info(api: ApiClient, view: View, typed: str) -> None:
    """Show a token."""
    _show(view, _find(api, typed))


@command("trimtab acl token self")
@with_view_flags
def own(api: ApiClient, view: View) -> None:
    """Show the token in use."""
    _show(view, api.get("/acl/token/self"))


@command("trimtab acl token delete 8ba85cef")
@_accessor
def delete(api: ApiClient, typed: str) -> None:
    """Revoke a token. Its open streams end at once."""
    accessor = _find(api, typed)["AccessorID"]
    api.delete(f"/acl/token/{accessor}")
    say(f"Token {accessor} deleted")


def _find(api: ApiClient, typed: str) -> Json:
    accessor = typed
    # A client token may read itself by its whole ID, but may not list tokens.
    if len(typed) != 36:
        if not typed or not (matches := api.get("/acl/tokens", prefix=typed)):
            raise NoMatch(f"No token's accessor ID starts with {typed!r}.")
        accessor = only("token", typed, matches, lambda t: str(t["AccessorID"]))["AccessorID"]
    return dict(api.get(f"/acl/token/{segment(accessor)}"))


def _check_policies(api: ApiClient, names: tuple[str, ...]) -> None:
    for name in names:
        if api.find(f"/acl/policy/{segment(name)}") is None:
            raise NoMatch(f"There is no policy {name!r}. See 'trimtab acl policy list'.")


def _show_new(view: View, token: Json) -> None:
    _show(view, token, token["SecretID"])
    if view.is_human_readable:
        say("\nKeep the secret: it is not shown again. Commands read TRIMTAB_TOKEN.", err=True)


def _show(view: View, token: Json, secret: str | None = None) -> None:
    if not view.dump(token):
        pairs(
            [
                ("Accessor ID", token["AccessorID"]),
                ("Secret ID", secret),
                ("Name", token["Name"] or None),
                ("Type", token["Type"]),
                ("Policies", _policies(token) or None),
                ("Created", view.time(token["CreateTime"])),
                ("Expires", _expiry(view, token)),
            ]
        )


def _policies(token: Json) -> str:
    return ", ".join(token["Policies"] or ())


def _expiry(view: View, token: Json) -> str:
    expiry = view.time(token["ExpirationTime"]) or "never"
    return f"{expiry} (disabled)" if token.get("Disabled") else expiry
