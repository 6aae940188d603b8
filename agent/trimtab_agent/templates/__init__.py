"""The `template` block: files made from Go templates, and kept up to date."""

from trimtab_agent.templates.host import TemplateError, TemplateHost, Waiting
from trimtab_agent.templates.renderer import Renderer
from trimtab_agent.templates.task_templates import TaskTemplates

__all__ = ["Renderer", "TaskTemplates", "TemplateError", "TemplateHost", "Waiting"]
