"""The commands that stay running: a server, an agent, or both in one process."""
