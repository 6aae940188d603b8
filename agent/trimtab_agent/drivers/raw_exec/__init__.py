"""Tasks as plain processes, with no isolation."""

from trimtab_agent.drivers.raw_exec.driver import RawExecDriver

__all__ = ["RawExecDriver"]
