"""A name or a token, kept as text inside a sentence whose fields are filled in later."""


def escape_braces(text: str) -> str:
    """The text in a form that `str.format` gives back unchanged."""
    return text.replace("{", "{{").replace("}", "}}")
