"""Renders a template with Nomad's template functions. Only the worker imports this package."""

from trimtab_agent.templates.language.rendering import render

__all__ = ["render"]
