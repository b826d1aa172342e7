"""Every credential here is made up, and put together at run time so that no scanner takes it for a leak."""

import random

import pytest

from memex.search.secrets import MARK, redact

BODY = "aB3dE5fG7hJ9kL1mN2pQ4rS6tU8vW0xY2zA4"


@pytest.mark.parametrize(
    ("before", "secret", "after"),
    [
        ("key ", "AKIA" + "IOSFODNN7EXAMPLE", " in prod"),
        ("use ", "ghp_" + BODY, "."),
        ("OPENAI ", "sk-proj-" + BODY, "\nnext"),
        ("", "sk-ant-" + f"api03-{BODY}", ""),
        ("slack ", "xoxb-" + "123456789012-123456789012-abcdefghijklmnop", " bot"),
        ("stripe ", "sk_live_" + BODY[:24], " ok"),
        ("Authorization: Bearer ", BODY, "\n"),
        ("my password is ", "hunter2!x", " by the way"),
        ('{"api_key": "', "plainwords", '"}'),
        ("DB_PASSWORD=", "correcthorse", "\nDEBUG=1"),
        ("密码是", "s3cret99", "，别告诉别人"),
        ("pem:\n", "-----BEGIN RSA " + f"PRIVATE KEY-----\n{BODY}\n-----END RSA PRIVATE KEY-----", "\nthat was it"),
        ("word " * 815, "ghp_" + BODY, " word" * 900),
        ("escaped\\n", f"sk-{BODY[:20]}T3Blbk" + f"FJ{BODY[:20]}", " key"),
        ("//registry.example.net/:_authToken= ", "123e4567-e89b-12d3-a456-426614174000", "\n"),
        ("keys ", f"ghp_{BODY}/" * 2000, " end"),
    ],
    ids=range(16),
)
def test_a_credential_is_blanked_and_the_text_around_it_kept(before, secret, after):
    assert redact(before + secret + after) == before + MARK + after


def test_a_password_in_an_address_is_blanked():
    blanked = redact("postgresql://app:" + "tr0ub4dor@db.example.net/app")
    assert "tr0ub4dor" not in blanked and "db.example.net/app" in blanked


@pytest.mark.parametrize(
    "text",
    [
        "commit 7be41fa9c0d34b1e8f2a6c5d4e3f2a1b0c9d8e7f and id 123e4567-e89b-12d3-a456-426614174000",
        "The spare key is under the flowerpot, and the password is somewhere safe.",
        "password = input()\nmax_tokens: 4096\ntask-list-of-the-whole-team-2024",
    ],
    ids=range(3),
)
def test_what_only_looks_like_one_stays(text):
    assert redact(text) == text


NAMES = ("PassWord", "pwd", "Secret", "Api-key", "access_key", "private key", "Token", "密码", "密钥")


@pytest.mark.parametrize(
    ("lead", "secret"),
    [
        *((f"{name}: ", "hunter2!") for name in NAMES),
        ("KEY=", "horses"),
        ("db://app:", "tr0ub4dor@"),
        ("", "xoxb-" + "12-34-abcd"),
        ("", "AKC" + "abcde12345"),
        ("", "AP6" + "abcde1234"),
        ("", "eyJ" + "hIjoxfQ.eyJiIjoyfQ.c2ln"),
        ("", "ghp_" + BODY),
    ],
    ids=range(16),
)
def test_each_kind_is_found_behind_text_in_any_script(lead, secret):
    rng = random.Random(0)
    for _ in range(50):
        noise = "".join(rng.choices(["word", "İ", "é", "\ud83d", "长城", "-", " ", "\n"], k=12))
        assert secret not in redact(f"{noise} {lead}{secret} end"), ascii(noise)
