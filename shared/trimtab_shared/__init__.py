"""Code that the server, the agent and the command line share. It is not a public API."""

__version__ = "0.1.0"
