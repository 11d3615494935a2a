"""s3fs, deltalake and pyiceberg have their own names for the same options. A location goes by those of s3fs."""

from collections.abc import Mapping
from typing import Any

import fsspec

PROTOCOLS = ("s3", "s3a")
# Each option has its name in deltalake, and then its other spellings there and in pyiceberg.
_NAMES = {
    "key": ("aws_access_key_id", "access_key_id", "s3.access-key-id", "client.access-key-id"),
    "secret": ("aws_secret_access_key", "secret_access_key", "s3.secret-access-key", "client.secret-access-key"),
    "token": ("aws_session_token", "session_token", "aws_token", "s3.session-token", "client.session-token"),
    "endpoint_url": ("aws_endpoint_url", "aws_endpoint", "endpoint", "s3.endpoint"),
    "region_name": ("aws_region", "region", "aws_default_region", "s3.region", "client.region"),
    "profile": ("aws_profile", "s3.profile-name", "client.profile-name"),
    "anon": ("aws_skip_signature", "skip_signature", "s3.anonymous"),
    "requester_pays": ("aws_request_payer", "request_payer"),
}
_OWN_NAMES = {other: name for name, others in _NAMES.items() for other in (name, *others)}
_CONNECTIONS = 64  # The default of 10 would make ranges that are fetched side by side wait for each other.
_FLAGS = ("anon", "requester_pays")
# These tell one of the two libraries how to connect or commit, and mean nothing to s3fs.
_FOREIGN = ("aws_", "s3.", "allow_http", "conditional_put", "copy_if_not_exists", "delta_")


def for_s3fs(options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options under the names of s3fs. Others are kept, unless they are those of a library."""
    found: dict[str, Any] = {}
    for given, value in options.items():
        if name := _OWN_NAMES.get(spelled := str(given).lower()):
            found[name] = str(value).lower() in ("true", "1") if name in _FLAGS else value
        elif not spelled.startswith(_FOREIGN):
            found[given] = value
    if region := found.pop("region_name", None):
        found["client_kwargs"] = {"region_name": region, **found.get("client_kwargs", {})}
    found["config_kwargs"] = {"max_pool_connections": _CONNECTIONS, **(found.get("config_kwargs") or {})}
    return found


def for_deltalake(filesystem: fsspec.AbstractFileSystem) -> dict[str, str]:
    """Returns the options with which deltalake reaches what the filesystem does. Other stores share their names."""
    given = filesystem.storage_options
    if not is_s3(filesystem):
        return {name: value for name, value in given.items() if isinstance(value, str)}
    named = {_OWN_NAMES.get(name): value for name, value in {**(given.get("client_kwargs") or {}), **given}.items()}
    options = {
        _NAMES[name][0]: "true" if name in _FLAGS else str(value) for name, value in named.items() if name and value
    }
    # s3fs follows any endpoint, wherever it was set, while deltalake must be told that it may go without TLS.
    return options | {"aws_allow_http": "true"}


def is_s3(filesystem: fsspec.AbstractFileSystem) -> bool:
    return isinstance(filesystem.protocol, tuple) and PROTOCOLS[0] in filesystem.protocol
