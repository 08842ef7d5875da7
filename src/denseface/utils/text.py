"""Text for terminals."""


def escape_unprintable(text: str) -> str:
    """Return `text` with control characters escaped, so that a file name cannot send commands to the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
