"""A file's text, places in it, and errors that point at them."""

import codecs
import re
from typing import Self

from msgspec import Struct

MAX_SOURCE_BYTES = 2 * 1024 * 1024
MAX_DEPTH = 40

_EXCERPT_WIDTH = 120
_LONGEST_MESSAGE = 1_000
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class SourceFile(Struct, frozen=True):
    filename: str
    text: str

    @classmethod
    def decode(cls, data: bytes | str, filename: str) -> Self:
        """Decode UTF-8, drop a byte-order mark, and make line endings LF. Raises `HclError`."""
        if len(data) > MAX_SOURCE_BYTES:
            limit = MAX_SOURCE_BYTES // 2**20
            raise cls(filename, "").error(f"the file is larger than the limit of {limit} MiB", 0)
        text = data if isinstance(data, str) else cls._utf8(data, filename)
        text = text.removeprefix("\ufeff")
        text = re.sub("\r\r?\n", "\n", text) if "\n" in text else text.replace("\r", "\n")
        source = cls(filename, text)
        if invalid := _NOT_TEXT.search(text):
            raise source.error(
                "this character is not text; save the file as UTF-8", invalid.start()
            )
        return source

    @classmethod
    def _utf8(cls, data: bytes, filename: str) -> str:
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in data[:2]:
            raise cls(filename, "").error("the file is in UTF-16 or UTF-32; save it as UTF-8", 0)
        try:
            return data.decode()
        except UnicodeDecodeError as error:
            raise cls(filename, data.decode(errors="replace")).error(
                f"the byte 0x{data[error.start]:02x} is not UTF-8, so the file has another "
                "encoding, perhaps Windows-1252; save it as UTF-8",
                len(data[: error.start].decode()),
            ) from None

    def error(self, message: str, offset: int) -> "HclError":
        return HclError(message, Position(self, offset))

    def __repr__(self) -> str:
        return f"SourceFile({self.filename!r})"


class Position(Struct, frozen=True):
    """A place in a file. Its str() is `file:line:column`."""

    source: SourceFile
    offset: int

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.offset) + 1

    @property
    def column(self) -> int:
        return self.offset - self.source.text.rfind("\n", 0, self.offset)

    def excerpt(self) -> str:
        """The line, cut to fit a terminal, with a caret under this place."""
        text = self.source.text
        start = max(self.offset - self.column + 1, self.offset - _EXCERPT_WIDTH * 2 // 3)
        line = _CONTROL.sub("?", text[start : start + _EXCERPT_WIDTH].partition("\n")[0])
        if not line.strip():
            return ""
        indent = re.sub(r"[^\t]", " ", line[: self.offset - start])
        return f"  {line}\n  {indent}^"

    def __str__(self) -> str:
        return f"{self.source.filename}:{self.line}:{self.column}"


class HclError(Exception):
    """A mistake in a file, and where it is."""

    def __init__(self, message: str, position: Position) -> None:
        super().__init__(message, position)
        self.message = message
        self.position = position

    def __str__(self) -> str:
        message = _CONTROL.sub("?", self.message[:_LONGEST_MESSAGE])
        return f"{self.position}: {message}\n{self.position.excerpt()}".rstrip("\n")


class LimitError(HclError):
    """A limit on evaluation is exceeded. `try`, `can` and `?:` do not catch this error."""
