"""Take credentials out of text, since the dashboard has no login."""

import re

# A quote ends a URL, unless SQL has doubled it or it stands inside a word.
_URL_CHARACTER = r"""(?:[^\s'"]|''|['"](?=\w))"""
_SECRET_NAME = r"[\w-]{0,40}(?:token|sig|key|secret|passw|pwd|credential)[\w-]{0,40}"
_SECRETS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in [
        # Up to the last @, since passwords come with / and @ unescaped.
        rf"(://)[^\s/:'\"]{{0,2000}}(?::{_URL_CHARACTER}{{0,2000}})?(?=@)",
        # A long key value is cut where it is measured, perhaps before its @. A port is no password.
        rf"(://)[^\s/:'\"\[]{{1,2000}}:(?!\d+\b){_URL_CHARACTER}+",
        # The whole query string or fragment: every service has its own names for what is secret.
        rf"(://[^\s'\"?#]{{0,2000}}[?#]){_URL_CHARACTER}+",
        # HTTP libraries' errors may quote a URL without its scheme, and connection strings have none.
        rf"([?&;]{_SECRET_NAME}=){_URL_CHARACTER}+",
        # Storage options, as a dict prints them.
        rf"""(['"]{_SECRET_NAME}['"]: ?['"])[^'"]+""",
    ]
]


def redacted(text: str) -> str:
    for secret in _SECRETS:
        text = secret.sub(r"\1***", text)
    return text
