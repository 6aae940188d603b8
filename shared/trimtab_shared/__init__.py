"""What the server, the agent and the command line all speak. Internal, like every package."""

__version__ = "0.1.0"
