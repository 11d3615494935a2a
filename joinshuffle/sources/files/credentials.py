"""Keeping credentials out of everything that is shown."""

import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

_USER = re.compile(r"(^|://)([^/@\s]*:(?!//)[^@\s]*|(?<=://)[^/@\s]+)@")
_QUERY = re.compile(r"\?([^\s'\"]*=[^\s'\"]*)")
_SHORTEST_SECRET = 4  # hiding every "1" or "r" would leave no message


def without_credentials(url: str) -> str:
    """Without user:password@ and the query string. It may also be a text with URLs in it."""
    return _QUERY.sub("", _USER.sub(r"\1", url))


def secrets_of(url: str, storage_options: Mapping[str, object]) -> tuple[str, ...]:
    """Longest first. Filesystems have their own names for options, so every text among them counts."""
    found = list(_texts(storage_options))
    for _, user in _USER.findall(url):
        found += [user, *user.split(":", 1)]
    for query in _QUERY.findall(url):
        found += [query, *(pair.partition("=")[2] for pair in query.split("&"))]
    spellings = {text for secret in found for text in (secret, unquote(secret)) if len(text) >= _SHORTEST_SECRET}
    return tuple(sorted(spellings, key=lambda text: (-len(text), text)))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)


def redacted(problem: BaseException, secrets: tuple[str, ...]) -> str:
    """What a filesystem said, which may quote its arguments."""
    message = without_credentials(str(getattr(problem, "strerror", None) or problem).strip())
    for secret in secrets:
        message = message.replace(secret, "***")
    return message or type(problem).__name__
