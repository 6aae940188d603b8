"""The error that fetching an artifact raises."""


class ArtifactError(Exception):
    """The message holds no credentials, so it may go into an event or a log."""

    def __init__(self, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable
