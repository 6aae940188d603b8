"""Functions of paths and files. Those that touch the disk need the scope's `base_dir`."""

import base64
import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from trimtab_shared.hcl.functions.base import Caller, Function
from trimtab_shared.hcl.values import Set, to_string

_ALTERNATIVES = re.compile(r"\{([^{}]*)\}")


def _base_dir(caller: Caller) -> Path:
    if caller.scope.base_dir is None:
        raise ValueError("this looks at the disk, so it works only on the command line")
    return caller.scope.base_dir


def _expand_home(caller: Caller, path: str) -> str:
    _base_dir(caller)
    return str(Path.home()) + path[1:] if path == "~" or path.startswith("~/") else path


def _absolute(caller: Caller, path: str) -> str:
    _base_dir(caller)
    return os.path.normpath(Path.cwd() / path)


def _find(caller: Caller, path: str) -> Path:
    return _base_dir(caller) / _expand_home(caller, path)


def _exists(caller: Caller, path: str) -> bool:
    file = _find(caller, path)
    if file.exists() and not file.is_file():
        raise ValueError(f"{file} is not a regular file")
    return file.exists()


def _read(caller: Caller, path: str) -> bytes:
    file = _find(caller, path)
    if not _exists(caller, path):
        raise ValueError(f"there is no file {file}")
    caller.spend(characters=file.stat().st_size)
    return file.read_bytes()


def _read_text(caller: Caller, path: str) -> str:
    try:
        return _read(caller, path).decode()
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8; filebase64() reads any file") from None


def _read_base64(caller: Caller, path: str) -> str:
    return base64.b64encode(_read(caller, path)).decode()


def _file_set(caller: Caller, path: str, pattern: str) -> Set:
    root = _find(caller, path)
    names = []
    for glob in _globs(caller, posixpath.normpath(pattern).lstrip("/")):
        for file in root.glob(glob + "/*" if glob.endswith("**") else glob):
            caller.spend(10)
            if file.is_file():
                names.append(file.relative_to(root).as_posix())
    return Set(names)


def _globs(caller: Caller, pattern: str) -> Iterator[str]:
    """Yield every glob that results from expanding each `{a,b}` in the pattern."""
    waiting = [pattern.replace("[^", "[!")]
    while waiting:
        caller.spend(100, characters=len(pattern))
        glob = waiting.pop()
        if choice := _ALTERNATIVES.search(glob):
            before, after = glob[: choice.start()], glob[choice.end() :]
            waiting += [before + word + after for word in choice[1].split(",")]
        elif glob not in ("", "."):
            yield glob


def _basename(path: str) -> str:
    return posixpath.basename(path.rstrip("/")) or ("/" if path else ".")


FUNCTIONS = {
    "abspath": Function(_absolute, to_string, takes_caller=True),
    "basename": Function(_basename, to_string),
    "dirname": Function(lambda path: posixpath.normpath(posixpath.dirname(path)), to_string),
    "file": Function(_read_text, to_string, takes_caller=True),
    "filebase64": Function(_read_base64, to_string, takes_caller=True),
    "fileexists": Function(_exists, to_string, takes_caller=True),
    "fileset": Function(_file_set, to_string, to_string, takes_caller=True),
    "pathexpand": Function(_expand_home, to_string, takes_caller=True),
}
