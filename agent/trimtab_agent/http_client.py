"""The HTTP client for servers that a job names: those of its checks and its artifacts."""

from typing import Any

import aiohttp

# aiohttp stops at 8 kB and 128 headers, which a Content-Security-Policy or cookies can exceed.
MAX_HEADER_BYTES = 256 << 10
MAX_HEADERS = 1_000


def http_session(**options: Any) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        max_line_size=MAX_HEADER_BYTES,
        max_field_size=MAX_HEADER_BYTES,
        max_headers=MAX_HEADERS,
        **options,
    )
