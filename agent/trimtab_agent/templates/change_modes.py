"""Telling a task that its files have changed."""

import asyncio
from collections.abc import Sequence

from trimtab_agent.templates.host import TemplateError, TemplateHost
from trimtab_shared.model.base import SECOND
from trimtab_shared.model.task import ChangeScript, Template


def describe_change(templates: Sequence[Template]) -> str:
    return f"Template changed: {', '.join(template.destination for template in templates)}"


async def apply_change_modes(templates: Sequence[Template], host: TemplateHost) -> None:
    """Apply the change modes of templates that changed together, each action only once.

    If any of them restarts the task, no signal is sent and no script is run.
    """
    reason = describe_change(templates)
    if any(template.change_mode == "restart" for template in templates):
        await host.restart(reason)
        return
    for name in sorted({t.change_signal for t in templates if t.change_mode == "signal"}):
        try:
            await host.signal(name, reason)
        except Exception as error:
            host.event("Template", f"Could not send {name} after a template changed: {error}")
    scripts = [t.change_script for t in templates if t.change_mode == "script" and t.change_script]
    for script in dict.fromkeys(scripts):
        if not (failure := await _run(script, host)):
            host.event("Template", f"The change script {script.command} ran")
        elif script.fail_on_error:
            raise TemplateError(f"the change script {script.command} {failure}")
        else:
            host.event("Template", f"The change script {script.command} {failure}")


async def _run(script: ChangeScript, host: TemplateHost) -> str:
    """Run a change script. Return how it failed, or "" if it succeeded."""
    try:
        async with asyncio.timeout(script.timeout / SECOND or None):
            code = await host.run_script(script)
    except TimeoutError:
        return f"took longer than {script.timeout / SECOND:g}s"
    except Exception as error:
        return f"could not be run: {error}"
    return f"exited with code {code}" if code else ""
