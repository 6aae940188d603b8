"""Describes a failed connection in a few words, without the libraries' wrapper text."""

import os
import ssl

import aiohttp


def cause_of(error: BaseException) -> str:
    if isinstance(error, aiohttp.ClientSSLError):
        error = error.__cause__ or error
    if isinstance(error, ssl.SSLCertVerificationError) and hasattr(error, "verify_message"):
        return f"its certificate is not trusted: {error.verify_message}"
    if isinstance(error, ssl.SSLError):  # its errno is OpenSSL's own
        return str(error)
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno) if error.errno > 0 else str(error.strerror)
    if isinstance(error, TimeoutError):
        return "no answer"
    return str(error) or type(error).__name__
