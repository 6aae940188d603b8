"""Commands that a message tells the user to run."""

import shlex


def command_line(words: str, target: str, namespace: str) -> str:
    """Returns `trimtab WORDS TARGET` for an object in `namespace`, ready to paste into a shell."""
    where = [] if namespace == "default" else [f"-namespace={namespace}"]
    return shlex.join(["trimtab", *words.split(), *where, target])
