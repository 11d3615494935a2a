"""This module keeps credentials out of plans, messages and the dashboard, which has no login."""

import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import unquote

_MASK = "***"
_SHORTEST_SECRET = 4  # Hiding every "1" or "r" would leave no message.
# A quote ends a URL, unless SQL has doubled it or it stands inside a word.
_URL_CHARACTER = r"""(?:[^\s'"]|''|['"](?=\w))"""
# A password may hold anything but a blank. In a text it also ends where one quoted item of a list meets the next.
_USER_CHARACTER = r"""(?:(?!','|",")\S)"""
_UP_TO_HOST = rf"://(?:[^\s/:'\"]{{0,2000}}:(?!//){_USER_CHARACTER}{{0,2000}}@)?+"
_SECRET_NAME = r"[\w-]{0,40}(?:token|sig|key|secret|passw|pwd|credential)[\w-]{0,40}"


def _user(character: str) -> re.Pattern[str]:
    """Matches `user:password` or a token, up to the last @, since passwords come with / and @ unescaped."""
    name = rf"(?:(?![/:]){character})"
    return re.compile(rf"(?:^|://)({name}{{0,2000}}+:(?!//){character}{{0,2000}}|(?<=://){name}{{1,2000}})(?=@)")


# In each pattern, the first group is the secret.
_USER = _user(r"\S")
# HTTP libraries' errors may quote a URL without its scheme. After a parenthesis, ? belongs to a regular expression.
_QUERY = re.compile(rf"(?<!\()\?([^\s'\"=]{{0,2000}}={_URL_CHARACTER}*)")
# Connection strings have settings such as ;AccountKey=.
_SETTING = re.compile(rf"[?&;]{_SECRET_NAME}=({_URL_CHARACTER}+)", re.IGNORECASE)
_IN_URL = (_USER, _QUERY, _SETTING)
_IN_TEXT = (
    _user(_USER_CHARACTER),
    _QUERY,
    _SETTING,
    # A long key value is cut where it is measured, perhaps before its @. A port is no password.
    re.compile(rf"{_UP_TO_HOST}([^\s/:'\"\[]{{1,2000}}:(?!\d+\b){_URL_CHARACTER}+)"),
    # Any query string or fragment counts, since every service has its own names for what is secret.
    re.compile(rf"{_UP_TO_HOST}[^\s'\"?#]{{0,2000}}[?#]({_URL_CHARACTER}+)"),
    # Storage options are printed as a dict.
    re.compile(rf"""['"]{_SECRET_NAME}['"]: ?['"]([^'"]+)""", re.IGNORECASE),
)


def redacted(text: str, secrets: Iterable[str] = ()) -> str:
    """Returns the text with *** in place of `secrets` and of all that looks like a credential."""
    return _masked(text, [*_IN_TEXT, *(re.compile(f"({re.escape(secret)})") for secret in secrets)])


def without_credentials(url: str) -> str:
    """Returns a URL without its user:password@ and query string. Any other ? or # is part of a file's name."""
    return _without_masked_parts(_masked(url, _IN_URL))


def redacted_message(problem: BaseException, secrets: Iterable[str]) -> str:
    """Returns what a filesystem said, which may quote its arguments, without credentials."""
    message = redacted(str(getattr(problem, "strerror", None) or problem).strip(), secrets)
    return _without_masked_parts(message) or type(problem).__name__


def secrets_of(url: str, storage_options: Mapping[str, object]) -> tuple[str, ...]:
    """Returns the texts to hide. Filesystems have their own names for options, so every text among them counts."""
    found = list(_texts(storage_options))
    for user in _USER.findall(url):
        found += [user, *user.split(":", 1), *user.partition("@")[0].split(":", 1)]  # Any @ may end the password.
    for query in _QUERY.findall(url):
        found += [query, *(pair.partition("=")[2] for pair in query.split("&"))]
    spellings = {text for secret in found for text in (secret, unquote(secret)) if len(text) >= _SHORTEST_SECRET}
    return tuple(sorted(spellings))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)


def _masked(text: str, patterns: Iterable[re.Pattern[str]]) -> str:
    """Masks what any pattern finds. All search the original text, so that one mask cannot blind another pattern."""
    pieces: list[str] = []
    shown_from = 0
    for start, end in sorted(match.span(1) for pattern in patterns for match in pattern.finditer(text)):
        if start > shown_from or not pieces:
            pieces += [text[shown_from:start], _MASK]
        shown_from = max(shown_from, end)
    return "".join([*pieces, text[shown_from:]])


def _without_masked_parts(text: str) -> str:
    return text.replace(f"://{_MASK}@", "://").replace(f"?{_MASK}", "").removeprefix(f"{_MASK}@")
