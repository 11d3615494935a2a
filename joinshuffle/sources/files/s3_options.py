"""s3fs, deltalake and pyiceberg have their own names for the same options. A location goes by those of s3fs."""

import re
from collections.abc import Mapping
from typing import Any

import fsspec

from joinshuffle.errors import UnsupportedError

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
# s3fs passes these on with each upload.
_ENCRYPTION = {
    "ServerSideEncryption": ("aws_server_side_encryption", "s3.server-side-encryption"),
    "SSEKMSKeyId": ("aws_sse_kms_key_id", "s3.sse-kms-key-id"),
}
_ENCRYPTION_NAMES = {other: name for name, others in _ENCRYPTION.items() for other in others}
# These only tune how one of the libraries connects or commits.
_TUNING = re.compile(
    r"(aws_|s3\.)?(allow_http|conditional_put|copy_if_not_exists|s3_allow_unsafe_rename|py-io-impl|max_retries"
    r"|((connect|request|retry|pool_idle)[-_])?timeout)"
)
_LIBRARY_PREFIXES = ("aws_", "s3.", "client.", "delta_")


def translatable(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name.lower() in _OWN_NAMES}


def for_s3fs(options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options under the names of s3fs. One of a library's that s3fs cannot obey is refused."""
    found: dict[str, Any] = {}
    encryption = {}
    for given, value in options.items():
        if name := _OWN_NAMES.get(spelled := str(given).lower()):
            found[name] = str(value).lower() in ("true", "1") if name in _FLAGS else value
        elif name := _ENCRYPTION_NAMES.get(spelled):
            encryption[name] = value
        elif not _TUNING.fullmatch(spelled):
            if spelled.startswith(_LIBRARY_PREFIXES):
                raise UnsupportedError(f"the storage option {given} is not supported, since workers use s3fs")
            found[given] = value
    region = {"region_name": found.pop("region_name")} if "region_name" in found else {}
    pool = {"max_pool_connections": _CONNECTIONS}
    for group, own in ("client_kwargs", region), ("s3_additional_kwargs", encryption), ("config_kwargs", pool):
        if own:
            found[group] = own | (found.get(group) or {})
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
    for name, value in (given.get("s3_additional_kwargs") or {}).items():
        if name not in _ENCRYPTION:
            raise UnsupportedError(f"{name} in s3_additional_kwargs is not supported, as a Delta log would lack it")
        options[_ENCRYPTION[name][0]] = str(value)
    # s3fs follows any endpoint, wherever it was set, while deltalake must be told that it may go without TLS.
    return options | {"aws_allow_http": "true"}


def is_s3(filesystem: fsspec.AbstractFileSystem) -> bool:
    return isinstance(filesystem.protocol, tuple) and PROTOCOLS[0] in filesystem.protocol
