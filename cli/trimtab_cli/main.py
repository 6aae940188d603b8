"""The `trimtab` command: its table of commands, and how errors become exit codes."""

import io
import sys
from collections.abc import Sequence

import click

from trimtab_cli.lazy_group import LazyGroup
from trimtab_cli.output import Styled, say

# A command's name, and where it is under this package. Help lists them in this order,
# and a second name for a command as a short form of the first.
COMMANDS = {
    "job run": "job.submit:run",
    "job plan": "job.submit:plan",
    "job validate": "job.submit:validate",
    "job init": "job.init:init",
    "job status": "job.status:job_status",
    "job allocs": "job.status:allocs",
    "job deployments": "job.status:deployments",
    "job inspect": "job.versions:inspect",
    "job history": "job.versions:history",
    "job revert": "job.versions:revert",
    "job tag apply": "job.tags:apply",
    "job tag unset": "job.tags:unset",
    "job action": "job.action:action",
    "job scale": "job.change:scale",
    "job scaling-events": "scaling:scaling_events",
    "job restart": "job.restart:restart",
    "job promote": "job.change:promote",
    "job eval": "job.change:evaluate",
    "job dispatch": "job.launch:dispatch",
    "job periodic force": "job.launch:force",
    "job stop": "job.change:stop",
    "alloc status": "alloc.status:alloc_status",
    "alloc logs": "alloc.files:logs",
    "alloc fs": "alloc.files:fs",
    "alloc exec": "alloc.exec:exec_command",
    "alloc restart": "alloc.control:restart",
    "alloc signal": "alloc.control:signal",
    "alloc stop": "alloc.control:stop",
    "node status": "node.status:node_status",
    "node drain": "node.drain:drain",
    "node eligibility": "node.change:eligibility",
    "node meta apply": "node.change:meta_apply",
    "node meta read": "node.change:meta_read",
    "node orphans": "node.change:orphans",
    "node purge": "node.change:purge",
    "why": "why:why",
    "history": "history:history",
    "rebalance": "rebalance:rebalance",
    "capacity": "capacity:capacity",
    "top": "top:top",
    "recommend": "recommend:recommend",
    "deployment list": "deployments:list_deployments",
    "deployment status": "deployments:deployment_status",
    "deployment promote": "deployments:promote",
    "deployment fail": "deployments:fail",
    "deployment pause": "deployments:pause",
    "deployment resume": "deployments:resume",
    "eval list": "evals:list_evals",
    "eval status": "evals:eval_status",
    "scaling policy list": "scaling:list_policies",
    "scaling policy info": "scaling:info",
    "service list": "services:list_services",
    "service info": "services:info",
    "volume create": "volumes:create",
    "volume register": "volumes:register",
    "volume status": "volumes:volume_status",
    "volume delete": "volumes:delete",
    "volume claim list": "claims:list_claims",
    "volume claim delete": "claims:delete",
    "var put": "variables:put",
    "var get": "variables:get",
    "var list": "variables:list_variables",
    "var purge": "variables:purge",
    "namespace list": "namespaces:list_namespaces",
    "namespace apply": "namespaces:apply",
    "namespace status": "namespaces:namespace_status",
    "namespace delete": "namespaces:delete",
    "acl bootstrap": "acl.tokens:bootstrap",
    "acl policy apply": "acl.policies:apply",
    "acl policy list": "acl.policies:list_policies",
    "acl policy info": "acl.policies:info",
    "acl policy self": "acl.policies:own",
    "acl policy delete": "acl.policies:delete",
    "acl token create": "acl.tokens:create",
    "acl token update": "acl.tokens:update",
    "acl token enable": "acl.tokens:enable",
    "acl token list": "acl.tokens:list_tokens",
    "acl token info": "acl.tokens:info",
    "acl token self": "acl.tokens:own",
    "acl token delete": "acl.tokens:delete",
    "operator root keyring list": "keyring:list_keys",
    "operator root keyring rotate": "keyring:rotate",
    "operator root keyring remove": "keyring:remove",
    "operator scheduler get-config": "scheduler:get_config",
    "operator scheduler set-config": "scheduler:set_config",
    "operator snapshot save": "snapshots:save",
    "operator snapshot restore": "snapshots:restore",
    "operator snapshot inspect": "snapshots:inspect",
    "system gc": "system:gc",
    "autoscale aws": "autoscale.commands:aws",
    "autoscale exec": "autoscale.commands:exec_command",
    "lifecycle aws-sqs": "lifecycle.aws_sqs:aws_sqs",
    "import": "importing.command:import_command",
    "init": "secure.init:init",
    "agent": "daemon.commands:agent",
    "server": "daemon.commands:server",
    "config": "daemon.commands:config",
    "simulate": "simulate:simulate",
    "version": "version:version",
    "status": "status:status",
    "run": "job.submit:run",
    "plan": "job.submit:plan",
    "validate": "job.submit:validate",
    "stop": "job.change:stop",
    "inspect": "job.versions:inspect",
    "logs": "alloc.files:logs",
    "exec": "alloc.exec:exec_command",
    "fs": "alloc.files:fs",
}

# A group's summary, and an example.
GROUPS = {
    "": (
        "Run containers on a fleet of hosts, and keep them well placed.",
        "trimtab job init && trimtab job run example.nomad.hcl",
    ),
    "job": ("Run, inspect, change and stop jobs.", "trimtab job run web.nomad.hcl"),
    "job tag": ("Name versions of a job.", "trimtab job tag apply -name=good web"),
    "job periodic": ("Work with periodic jobs.", "trimtab job periodic force backup"),
    "alloc": ("Inspect and control allocations.", "trimtab alloc logs -f 8ba85cef"),
    "node": ("Inspect, label and drain nodes.", "trimtab node drain -enable worker-3"),
    "node meta": ("Read and change a node's meta.", "trimtab node meta apply rack=r2"),
    "deployment": ("Monitor and control deployments.", "trimtab deployment promote 8ba85cef"),
    "eval": ("Inspect the scheduler's evaluations.", "trimtab eval list -job=web"),
    "scaling": ("Inspect how groups are scaled.", "trimtab scaling policy list"),
    "scaling policy": ("Read the groups' scaling policies.", "trimtab scaling policy info web"),
    "service": ("Read the service catalogue.", "trimtab service info web"),
    "volume": ("Work with host volumes, and the claims on them.", "trimtab volume status"),
    "volume claim": (
        "See where data is held, or give it up.",
        "trimtab volume claim list",
    ),
    "var": (
        "Manage variables: settings and secrets for jobs.",
        "trimtab var put nomad/jobs/shop user=shop",
    ),
    "namespace": (
        "Manage namespaces, which separate jobs and variables.",
        "trimtab namespace apply staging",
    ),
    "acl": ("Manage access control: policies and tokens.", "trimtab acl bootstrap"),
    "acl policy": ("Write and read policies.", "trimtab acl policy apply deploy deploy.hcl"),
    "acl token": ("Create and revoke tokens.", "trimtab acl token create -policy=deploy -ttl=8h"),
    "operator": ("Tune and back up the cluster.", "trimtab operator scheduler get-config"),
    "operator root": ("Manage the cluster's root keys.", "trimtab operator root keyring list"),
    "operator root keyring": (
        "Rotate the keys that encrypt variables and sign workload identities.",
        "trimtab operator root keyring rotate -now -full",
    ),
    "operator scheduler": (
        "Read and change the scheduler's settings.",
        "trimtab operator scheduler set-config -memory-oversubscription=true",
    ),
    "operator snapshot": (
        "Back up and restore the cluster's state.",
        "trimtab operator snapshot save backup.snap",
    ),
    "autoscale": (
        "Add and remove nodes as the cluster's work needs them.",
        "trimtab autoscale aws -group=workers -node-class=worker",
    ),
    "lifecycle": (
        "Drain nodes before a cloud terminates them.",
        "trimtab lifecycle aws-sqs -queue-url=URL",
    ),
    "system": ("Run maintenance on the cluster's state.", "trimtab system gc"),
}

INTERRUPTED = 130

cli = LazyGroup(COMMANDS, GROUPS)


def run(args: Sequence[str] | None = None) -> int:
    """Run one command line and return its exit code."""
    try:
        code = cli.main(args, prog_name="trimtab", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 1
    except click.UsageError as error:
        _print_error(error)
        if error.ctx is None:
            return 1
        say(f"See '{error.ctx.command_path} -help'.", err=True)
        return getattr(error.ctx.command, "error_code", 1)
    except click.ClickException as error:
        _print_error(error)
        return error.exit_code
    except click.Abort:
        return INTERRUPTED
    return code if isinstance(code, int) else 0


def _print_error(error: click.ClickException) -> None:
    say(Styled("Error: ", "red"), error.format_message(), err=True)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    sys.exit(run())
