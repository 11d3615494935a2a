"""SQL encloses names and texts in quotes, and doubles any such quote inside them."""


def quoted_name(name: str) -> str:
    return _enclosed(name, '"')


def quoted_text(text: str) -> str:
    return _enclosed(text, "'")


def unquoted(written: str) -> str:
    """Returns the name or text that is written so. Its first character is the quote."""
    return written[1:-1].replace(written[0] * 2, written[0])


def _enclosed(content: str, quote: str) -> str:
    return quote + content.replace(quote, quote * 2) + quote
