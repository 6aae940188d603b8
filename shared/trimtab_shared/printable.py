"""Showing a user's text, which must not start a new line or drive a terminal."""


def escape_unprintable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
