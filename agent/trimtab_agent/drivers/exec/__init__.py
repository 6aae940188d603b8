"""The exec and java drivers: tasks as processes that bubblewrap isolates."""

from trimtab_agent.drivers.exec.driver import ExecDriver
from trimtab_agent.drivers.exec.java import JavaDriver

__all__ = ["ExecDriver", "JavaDriver"]
