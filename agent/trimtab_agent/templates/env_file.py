"""The format of a template with `env = true`: lines of KEY=value, quoted as in a shell or JSON."""

import json
import re

_ASSIGNMENT = re.compile(r"(?:export\s+)?([A-Za-z_][\w./-]*)\s*=\s*", re.ASCII)
_PIECE = re.compile(r"""'(?P<single>[^']*)'|(?P<double>"(?>(?:[^"\\]|\\.)*)")|(?P<bare>[^'"#]+)""")


def parse_env_file(data: bytes) -> dict[str, str]:
    """Parse the variables, or raise `ValueError` with the line's number but never its text."""
    variables = {}
    for number, raw in enumerate(data.split(b"\n"), start=1):
        try:
            line = raw.strip().decode()
            if not line or line.startswith("#"):
                continue
            if not (assignment := _ASSIGNMENT.match(line)):
                raise ValueError("it does not have the form KEY=value")
            value = _value(line[assignment.end() :])
            if b"\0" in value.encode():
                raise ValueError("a value cannot hold a NUL character")
            variables[assignment[1]] = value
        except UnicodeError:
            raise ValueError(f"line {number} of the output: it is not UTF-8") from None
        except ValueError as error:
            raise ValueError(f"line {number} of the output: {error}") from None
    return variables


def _value(written: str) -> str:
    pieces, position = [], 0
    while position < len(written) and written[position] != "#":
        if not (piece := _PIECE.match(written, position)):
            raise ValueError("a quote is not closed (toJSON quotes any value safely)")
        position = piece.end()
        if piece["double"]:
            try:
                pieces.append(json.loads(piece["double"], strict=False))
            except ValueError:
                raise ValueError("double quotes hold an escape that JSON lacks") from None
        elif piece["bare"]:
            is_last = written[position : position + 1] in ("", "#")
            pieces.append(piece["bare"].rstrip() if is_last else piece["bare"])
        else:
            pieces.append(piece["single"])
    return "".join(pieces)
