"""Rules for the blocks `identity`, `vault` and `secret`."""

import re

from trimtab_shared.jobspec.report import JobReport
from trimtab_shared.jobspec.rules.files import check_signal
from trimtab_shared.jobspec.rules.names import check_confined, check_distinct
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.credentials import (
    DEFAULT_IDENTITY,
    VAULT_IDENTITY,
    SecretBlock,
    VaultAccess,
    WorkloadIdentity,
)
from trimtab_shared.model.job import Job
from trimtab_shared.model.task import Task

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_CHANGE_MODES = ("noop", "restart", "signal")
_CONFIG_KEYS = {"vault": "engine", "nomad": "namespace"}  # by provider
_SHORTEST_TTL = 2 * SECOND  # a token's times are in whole seconds


def check_credentials(job: Job, task: Task, report: JobReport) -> None:
    identities = list(report.each("Identities", task.identities))
    if task.identity is not None:
        identities.insert(0, (task.identity, report.at("Identity")))
    check_distinct("token", ((identity.name, part) for identity, part in identities))
    for identity, part in identities:
        _check_identity(task, identity, part)
    if task.vault is not None:
        _check_vault(task.vault, report.at("Vault"))
    secrets = list(report.each("Secrets", task.secrets))
    check_distinct("secret", ((secret.name, part) for secret, part in secrets))
    for secret, part in secrets:
        _check_secret(job, task, secret, part)
    if task.secrets:
        names = {secret.name for secret in task.secrets}
        for name in sorted({name for name, _ in task.secret_references()} - names):
            report.refuse(f'${{secret.{name}...}} is used, but there is no secret "{name}"')


def _check_identity(task: Task, identity: WorkloadIdentity, report: JobReport) -> None:
    _check_name(identity.name, report)
    if not (identity.is_exposed or (identity.name == VAULT_IDENTITY and task.vault)):
        report.warn("this identity has no effect without env = true or file = true")
        return
    _check_change_mode(identity, report)
    if identity.ttl:
        report.check_duration("TTL", "ttl", identity.ttl, _SHORTEST_TTL)
    if identity.name != DEFAULT_IDENTITY and not identity.audience:
        report.refuse("aud is required: it says who may accept the token")
    elif identity.name != DEFAULT_IDENTITY and not identity.ttl:
        report.warn("without a ttl, others accept this token even after its allocation has ended")
    if identity.ttl and identity.env and identity.change_mode != "restart":
        report.warn('the token in the environment expires, unless change_mode = "restart"', "Env")
    if identity.filepath and not identity.file:
        report.refuse("filepath needs file = true", "Filepath")
    check_confined("Filepath", "filepath", identity.filepath, report)


def _check_vault(vault: VaultAccess, report: JobReport) -> None:
    _check_change_mode(vault, report)
    if vault.cluster != "default":
        report.refuse('trimtab talks to one Vault, whose cluster is "default"', "Cluster")
    if vault.policies:
        # It was a request for rights. Since Nomad 1.10, only the role in Vault grants any.
        message = "policies has no effect: the token gets the policies of its role in Vault"
        report.warn(message, "Policies")
    if not (vault.namespace.isascii() and vault.namespace.isprintable()):
        report.refuse("namespace holds only printable ASCII characters", "Namespace")


def _check_secret(job: Job, task: Task, secret: SecretBlock, report: JobReport) -> None:
    _check_name(secret.name, report)
    if not secret.path:
        report.refuse("path is required")
    report.one_of("Provider", "provider", secret.provider, _CONFIG_KEYS)
    if secret.env:
        report.warn("env has no effect: it is for secret plugins", "Env")
    for key in secret.config:
        if (known := _CONFIG_KEYS.get(secret.provider, key)) != key:
            report.refuse(f'unknown key "{key}": this provider takes only {known}', "Config")
    if secret.provider == "vault":
        engine = str(secret.config.get("engine", "kv_v1"))
        report.one_of("Config", "engine", engine, ("kv_v1", "kv_v2"))
        if task.vault is None:
            report.refuse('the provider "vault" needs a vault block', "Provider")
    elif secret.config.get("namespace", job.namespace) != job.namespace:
        report.refuse("a task reads only the variables of its own namespace", "Config")


def _check_name(name: str, report: JobReport) -> None:
    if not _NAME.fullmatch(name):
        report.refuse("a name has 1 to 128 letters, digits, dashes and underscores", "Name")


def _check_change_mode(block: WorkloadIdentity | VaultAccess, report: JobReport) -> None:
    report.one_of("ChangeMode", "change_mode", block.change_mode, _CHANGE_MODES)
    if block.change_mode == "signal" and not block.change_signal:
        report.refuse('change_mode = "signal" needs a change_signal', "ChangeMode")
    check_signal("ChangeSignal", "change_signal", block.change_signal, report)
