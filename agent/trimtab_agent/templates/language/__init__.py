"""The template language, as a function from a job to its outcome. Only the worker imports it."""

from trimtab_agent.templates.language.rendering import render

__all__ = ["render"]
