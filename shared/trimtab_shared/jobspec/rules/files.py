"""Rules for the files that a task gets: templates, artifacts and a dispatch payload."""

import re
import signal

from trimtab_shared.jobspec.report import JobReport
from trimtab_shared.jobspec.rules import unsupported
from trimtab_shared.jobspec.rules.names import check_confined
from trimtab_shared.model.task import Artifact, Task, Template

_CHECKSUM_DIGITS = {"md5": 32, "sha1": 40, "sha256": 64, "sha512": 128}
_MAX_ID = 2**32 - 2


def check_files(task: Task, report: JobReport) -> None:
    destinations = set()
    for template, part in report.each("Templates", task.templates):
        _check_template(task, template, part)
        if template.destination in destinations:
            part.refuse(f'another template also writes "{template.destination}"', "DestPath")
        destinations.add(template.destination)
    for artifact, part in report.each("Artifacts", task.artifacts):
        _check_artifact(artifact, part)
    if task.dispatch_payload is not None:
        check_confined("File", "file", task.dispatch_payload.file, report.at("DispatchPayload"))


def check_signal(key: str, name: str, value: str, report: JobReport) -> None:
    if value and "${" not in value and value.upper() not in signal.Signals.__members__:
        report.refuse(f'{name} must name a signal, such as "SIGTERM", not "{value}"', key)


def _check_template(task: Task, template: Template, report: JobReport) -> None:
    if not (template.source or template.data):
        report.refuse("data or source is required")
    if not template.destination:
        report.refuse("destination is required")
    check_confined("DestPath", "destination", template.destination, report)
    check_confined("SourcePath", "source", template.source, report)
    if not re.fullmatch("0*[0-7]{1,4}", template.perms):
        report.refuse(f'perms must be octal, such as "644", not "{template.perms}"', "Perms")
    report.within("Uid", "uid", template.uid or 0, -1, _MAX_ID)
    report.within("Gid", "gid", template.gid or 0, -1, _MAX_ID)
    report.check_duration("Splay", "splay", template.splay)
    if (wait := template.wait) is not None:
        report.at("Wait").check_duration("Min", "min", wait.minimum)
        report.at("Wait").check_duration("Max", "max", wait.maximum, wait.minimum or 0)
    _check_change_mode(template, report)
    if template.data:
        # Imported here, so that a job without a template does not wait for the parser to load.
        from trimtab_shared.jobspec.rules.template_syntax import check_template_syntax

        check_template_syntax(template, report, has_vault=task.vault is not None)


def _check_change_mode(template: Template, report: JobReport) -> None:
    mode, script = template.change_mode, template.change_script
    report.one_of("ChangeMode", "change_mode", mode, ("restart", "signal", "script", "noop"))
    if mode == "signal":
        check_signal("ChangeSignal", "change_signal", template.change_signal, report)
        if template.env:
            report.refuse("a signal cannot change a task's environment; use restart", "ChangeMode")
    elif template.change_signal:
        report.warn('change_signal has no effect without change_mode = "signal"', "ChangeSignal")
    if mode == "script" and not (script and script.command):
        report.refuse('change_mode = "script" needs a change_script with a command', "ChangeMode")
    if script is not None:
        report.at("ChangeScript").check_duration("Timeout", "timeout", script.timeout)
        if mode != "script":
            report.warn('this has no effect without change_mode = "script"', "ChangeScript")


def _check_artifact(artifact: Artifact, report: JobReport) -> None:
    if not artifact.source:
        report.refuse("source is required")
    unsupported.check_artifact(artifact, report)
    report.one_of("GetterMode", "mode", artifact.mode, ("any", "file", "dir"))
    check_confined("RelativeDest", "destination", artifact.destination, report)
    checksum = artifact.options.get("checksum")
    if checksum is not None and "${" not in checksum and not checksum.startswith("file:"):
        algorithm, _, digits = checksum.strip().partition(":")
        if len(digits) != _CHECKSUM_DIGITS.get(algorithm) or re.search("[^0-9a-fA-F]", digits):
            message = "checksum is md5, sha1, sha256 or sha512, a colon, and the whole sum in hex"
            report.refuse(message, "GetterOptions", "checksum")
