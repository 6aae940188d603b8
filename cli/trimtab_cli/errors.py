"""The failures that a command reports in one message."""

import click


class CliError(click.ClickException):
    """A failure that the user can act on. The message names its cause."""


class ServerUnreachable(CliError):
    """The server did not respond, or is temporarily unavailable. A retry may help."""


class RequestRefused(CliError):
    """The server answered with an error."""

    def __init__(self, message: str, status: int, body: str) -> None:
        super().__init__(message)
        self.status = status
        self.body = body
