"""The error that fetching an artifact raises."""


class ArtifactError(Exception):
    """An artifact cannot be fetched. The message holds no credentials, so it may be shown."""

    def __init__(self, message: str, *, retryable: bool = False, status: int = 0) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.status = status  # the server's, if it refused the request
