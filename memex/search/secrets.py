"""Blanking out credentials before text enters a workspace. It catches known shapes, and is no guarantee."""

import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module

MARK = "[secret]"
_WINDOW_CHARS = 4096
# Modules of detect-secrets whose rules name a credential's shape. Its entropy rules would blank every commit hash.
_PLUGINS = (
    "artifactory aws azure_storage_key basic_auth cloudant discord github_token gitlab_token ibm_cloud_iam "
    "ibm_cos_hmac jwt mailchimp pypi_token sendgrid slack softlayer square_oauth stripe "
    "telegram_token twilio"
)
_NAME = r"(?:pass(?:word|wd|phrase|code)|pwd|secret|(?:api|access|private|secret)[ _-]?key|token|密码|密钥)"
# What chats hold and source files do not, and keys newer than those rules.
_KEY_RULES = (
    r"\b(?:sk-|[sr]k_test_|github_pat_|hf_|gsk_|xai-|AIza|npm_|whsec_|ya29\.)(?=[\w-]{0,80}[0-9A-Z])[\w-]{20,}",
    r"(?i)\b(?:bearer|authorization: basic) (?P<value>[\w.~+/=-]{16,})",
    # Its rules for these two take quadratic time.
    r"sk-[\w-]{20,200}?T3BlbkFJ",
    r":_authToken=\s*+(?P<value>npm_\S+|[A-Fa-f0-9-]{36})",
)
_NAMED_RULES = (
    rf"(?i){_NAME}(?:\\?[\"'])? ?(?:[:=]|is:?) ?\\?[\"'`](?P<value>[^\"'`\n]{{4,200}})[\"'`]",
    rf"(?i){_NAME}(?: (?:for|to|of|on) [\w .-]{{1,40}}?)? ?(?:[:=：是]|is(?: now)?:?) ?"
    r"(?P<value>(?=[!-~]{0,80}[\d!@#$%^&*])[!-'*-~]{6,200})(?![!-~])",
    r"(?:PASSWORD|PASSWD|SECRET|KEY|TOKEN)=(?P<value>[!-~]{6,})",
)
_PRIVATE_KEY = re.compile(
    r"-{4,5} ?BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY.*?(?:END [A-Z0-9 ]{0,30}PRIVATE KEY[A-Z ]{0,8}-*|\Z)"
    r"|PuTTY-User-Key-File.*?(?:Private-MAC: \w+|\Z)",
    re.DOTALL,
)
# The rules are slow, so they see only lines that could hold something.
_SHAPED = re.compile(r"(?<![\w+/=-])[\w+/=-]{16}|://[^\s/]{0,512}@|xox|\bA[KP]|\beyJ", re.ASCII)
_SUSPECT = re.compile(rf"{_SHAPED.pattern}|KEY=|(?i:{_NAME})", re.ASCII)
# Trying `_SUSPECT` at every character is slow too. It can begin only with one of these, or with a long run.
_OPENINGS = ("://", "xox", "AK", "AP", "eyJ", "KEY=", "密")
_OPENINGS_IN_ANY_CASE = ("pass", "pwd", "secret", "api", "access", "private", "token")
_RUN_MASK = re.sub(rb"[\w+/=-]", b"x", bytes(range(256)))
_RUN = re.compile(b"x" * 16 + b"x*")
_TOKEN_END = re.compile(r"(?:[\w+/=-]|\.(?=\w))*", re.ASCII)


@cache
def _rules(shaped: bool) -> tuple[re.Pattern[str], ...]:
    """Those for a named value and, where the text holds something `shaped` like a key, all the others."""
    if not shaped:
        return tuple(map(re.compile, _NAMED_RULES))

    from detect_secrets.plugins.base import RegexBasedDetector

    rules = [re.compile(rule) for rule in (*_NAMED_RULES, *_KEY_RULES)]
    for name in _PLUGINS.split():
        for item in vars(import_module(f"detect_secrets.plugins.{name}")).values():
            if isinstance(item, type) and issubclass(item, RegexBasedDetector) and item is not RegexBasedDetector:
                rules += item().denylist
    return tuple(rules)


def _openings(text: str) -> list[int]:
    plain = text.encode("ascii", "replace")  # One byte for each character.
    found = [run.start() for run in _RUN.finditer(plain.translate(_RUN_MASK))]
    for within, openings in ((text, _OPENINGS), (plain.lower().decode(), _OPENINGS_IN_ANY_CASE)):
        for opening in openings:
            at = -1
            while (at := within.find(opening, at + 1)) >= 0:
                found.append(at)
    return sorted(found)


class _TokenEnds:
    """Finds where a token ends. One token may hold any number of keys, so the furthest is remembered."""

    def __init__(self, text: str) -> None:
        self._text, self._start, self._end = text, 0, -1

    def after(self, at: int) -> int:
        if self._start <= at <= self._end:
            return self._end
        end = rest.end() if (rest := _TOKEN_END.match(self._text, at)) else at
        if end >= self._end:
            self._start, self._end = at, end
        return end


def _spans(text: str) -> Iterator[tuple[int, int]]:
    done, token_ends = 0, _TokenEnds(text)
    for at in _openings(text):
        if at < done or not (suspect := _SUSPECT.match(text, at)):
            continue
        start = max(text.rfind("\n", done, suspect.start()) + 1, suspect.start() - 256, done - 256, 0)
        end = text.find("\n", suspect.end(), start + _WINDOW_CHARS)
        # Windows within one long line overlap, so that no secret falls between two.
        end, done = (end, end) if end >= 0 else (start + _WINDOW_CHARS, start + _WINDOW_CHARS - 256)
        for rule in _rules(bool(_SHAPED.search(text, start, end))):
            for found in rule.finditer(text[start:end]):
                low, high = found.span("value" if "value" in rule.groupindex else 0)
                low += len(found[0]) - len(found[0].lstrip()) if "value" not in rule.groupindex else 0
                yield (
                    start + low,
                    start + high if found[0].endswith(("@", " ", '"')) else token_ends.after(start + high),
                )
        if end >= len(text):
            return


def redact(text: str) -> str:
    """`text` with each credential that is detected replaced by `MARK`."""
    if "PRIVATE KEY" in text or "PuTTY" in text:
        text = _PRIVATE_KEY.sub(MARK, text)
    parts, done = [], 0
    for start, end in sorted(_spans(text)):
        if start >= done:
            parts += [text[done:start], MARK]
        done = max(done, end)
    return "".join([*parts, text[done:]]) if parts else text
