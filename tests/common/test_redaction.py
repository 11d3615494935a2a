"""Credentials stay out of what is shown."""

import pytest

from joinshuffle.common.redaction import redacted, redacted_message, secrets_of, without_credentials


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("'s3://me:hunter2@bucket/a'", "'s3://***@bucket/a'"),
        ("s3://me:hun/t@er''2@bucket/a b@c", "s3://***@bucket/a b@c"),
        ("'https://me:hunte'", "'https://***'"),
        ("https://hunter2@example.com", "https://***@example.com"),
        ("'https://example.com/a?sv=1&sig=hunter2' AND b", "'https://example.com/a?***' AND b"),
        ("https://me:hun?ter2@example.com/#hunter2", "https://***@example.com/#***"),
        ("with url: /a?X-Amz-Signature=hunter2 (refused)", "with url: /a?*** (refused)"),
        ("{'secret': 'hunter2', 'anon': 'no'}", "{'secret': '***', 'anon': 'no'}"),
        ("me:hunter2@example.com refused", "***@example.com refused"),
        ("s3://me:hun'!ter2@bucket/a", "s3://***@bucket/a"),
        ("with url: /a?code=hunter2", "with url: /a?***"),
        ("https://me:pw@host/t?to=a@b&code=hunter2", "https://***"),
        ("Name=a;AccountKey=hunter2", "Name=a;AccountKey=***"),
        ("regexp_matches(a, '(?i)k=1')", None),
        ("IN ('http://example.com:80/a','me@example.com') AND key=1", None),
    ],
)
def test_credentials_are_redacted(text, shown):
    assert redacted(text) == (shown or text)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:p/w@host:80/t.csv?sig=1&a=2", "https://host:80/t.csv"),
        ("https://me:p@s','s@host/t", "https://host/t"),
        ("s3://bucket/order#1.csv", "s3://bucket/order#1.csv"),
        ("https://token@host/t", "https://host/t"),
        ("s3://bucket/a@b/t?.csv", "s3://bucket/a@b/t?.csv"),
    ],
)
def test_urls_as_shown(url, shown):
    assert without_credentials(url) == shown


def test_a_filesystems_message_loses_known_and_likely_secrets():
    url = "https://me:hunter%32@host/t?code=opensesame"
    secrets = secrets_of(url, {"client_kwargs": {"id": "swordfish"}})
    problem = OSError(f"{url} refused hunter2, opensesame and swordfish: {{'token': 'other'}}")
    assert redacted_message(problem, secrets) == "https://host/t refused ***, *** and ***: {'token': '***'}"
