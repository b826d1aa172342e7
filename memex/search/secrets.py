"""Masking credentials before text enters a workspace.

A credential is known by its shape, as API keys are, or by what stands beside it: a name such as `DB_PASS`, an option of
a command, a phrase, or the heading of a table's column. `sharing` also masks it wherever its session repeats it.
"""

import re
from collections.abc import Iterator, Sequence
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
_PASSWORD = (
    r"(?:pass[ _-]?(?:word|phrase|code)|passwd|passwort|kennwort|pwd|mot de passe|contraseña|senha|пароль"
    r"|(?<![a-z])(?:pw|psk)|(?<=[a-z0-9][_.-])pass|(?<=\b(?:db|pg))pass|(?<=ssh)pass|密码|口令|パスワード|비밀번호)"
)
_NAME = rf"(?:{_PASSWORD}|secret|(?:api|access|private|secret)[ _-]?key|token|密钥)"
_DRESS = r"(?:\\?[\"'`]|[*_]{1,2}|\])?"
"""What may stand right after a name: a quote, or Markdown's emphasis."""
_WHOSE = r"(?: (?:for|to|of|on) [\w .@/'-]{1,40}?)?"
_IS = (
    r"(?:=>|:=|[:=：是为→]|->|[-–—] "
    r"|(?:is|was|ist|est|es|will be|should be)(?: now| still| set to)?:?|(?:set |changed )?to )"
)
_ODD = r"(?P<value>(?=[!-~]{0,80}[\d!@#$%^&*][!-~]|[!-~]{0,80}[\d@#$%^&])[!-'+-~][!-'*-~]{5,200})(?![!-~])"
"""A value that cannot be an ordinary word, since it has a digit or a symbol."""
_QUOTED = r"\\?(?P<quote>[\"'`]|\*\*)(?P<value>(?:(?!(?P=quote))[^\n]){4,200}?)\\?(?P=quote)"
_ARGUMENT = r"(?P<quote>[\"']?)(?P<value>(?<=[\"'])[^\"'\n]{1,200}|[^\s\"'$<-][^\s\"']{0,200})"
# Rules that detect-secrets lacks: keys that appear in chats rather than in source files, and newer formats.
_KEY_RULES = (
    r"\b(?:sk-|[sr]k_test_|github_pat_|hf_|gsk_|xai-|AIza|npm_|whsec_|ya29\.)(?=[\w-]{0,80}[0-9A-Z])[\w-]{20,}",
    r"(?i)\b(?:bearer|authorization: basic) (?P<value>[\w.~+/=-]{16,})",
    # The library's own rules for these two take quadratic time.
    r"sk-[\w-]{20,200}?T3BlbkFJ",
    r":_authToken=\s*+(?P<value>npm_\S+|[A-Fa-f0-9-]{36})",
)
_NAMED_RULES = (
    rf"(?i){_NAME}{_DRESS}{_WHOSE} {{0,8}}{_IS}(?:\*\*|__)?\s{{0,8}}{_QUOTED}",
    rf"(?i){_NAME}{_DRESS}{_WHOSE} {{0,8}}{_IS}(?:\*\*|__)?\s{{0,8}}{_ODD}",
    rf"(?i)(?:{_PASSWORD}|identified by)[ (]{{1,2}}{_QUOTED}",
    rf"(?i){_PASSWORD} (?=[!-~]{{0,80}}\d)(?=[!-~]{{0,80}}[a-z]){_ODD}",
    rf"(?<!-- )\b(?:[Pp]ass|PASS){_DRESS} ?(?:[:=]|is)(?:\*\*)? ?(?=\S*[a-z]){_ODD}",
    rf"(?i)\b(?:login|credentials?|creds)(?:\*\*)? ?(?:[:=]|are|is)(?:\*\*)? ?[\w.@-]{{1,60}} ?[/:] ?(?!/){_ODD}",
    # A plain word counts where it is all that follows its label, or ends a sentence about one's own password.
    rf"(?im){_PASSWORD}{_DRESS} {{0,8}}[:=：](?:\*\*|__)?(?: {{0,8}}|\r?\n)"
    r"(?P<value>[^\W_]{4,200}) *(?:[,;&]|\.?\r?$|\\n)",
    rf"(?i)\b(?:my|our|the|your) (?:[\w-]+ ){{0,2}}{_PASSWORD}{_WHOSE} is (?:now )?"
    r"(?P<value>[^\W_]{6,200})(?=[.,;!]|\r?\n|$)",
    r"(?i)\bPIN(?: code| number)?(?: is|:|=) ?(?P<value>\d{4,8})\b",
    r"(?:PASSWORD|PASSWD|PASS|PWD|PW|SECRET|KEY|TOKEN)=(?![/$])(?P<value>[!-~]{4,})",
    rf"(?i)<(?P<tag>[\w:-]{{0,40}}{_NAME})>(?P<value>[^<\n]{{4,200}})</",
    rf"(?i)(?<![\w-])--?(?:[a-z]{{1,20}}-){{0,2}}(?:pass(?:word|wd|phrase)?|pwd|token|secret|api-key)[ =]{_ARGUMENT}",
)
_COMMAND_RULES = (
    r"\b(?:curl|wget|http)\b[^\n]{0,400}? (?:-[a-zA-Z]{0,4}u|-a|--(?:proxy-)?user|--auth)[ =]?"
    r"[\"']?[^\s:]{0,100}:(?P<value>[^\s\"']+)",
    rf"\b(?:mysql\w*|mariadb|7za?)\b[^\n]{{0,400}}? -p{_ARGUMENT}",
    rf"\b(?:sshpass|(?:docker|podman|az) login|mongo\w*)\b[^\n]{{0,400}}? -p ?{_ARGUMENT}",
    rf"\b(?:redis-cli\b[^\n]{{0,400}}? -a|(?:sqlcmd|zip|unzip)\b[^\n]{{0,400}}? -P"
    rf"|ldap\w+\b[^\n]{{0,400}}? -w) {_ARGUMENT}",
    r"://[^\s/:@]{0,200}:(?P<value>[^\s/]{1,200})@",
)
_NO_SECRET = re.compile(
    r"(?i)(?:none|null|true|false|str|string|text|bytes|password|secret|self|optional|required|\[secret\]|\*+|x+|\$\{?\w+\}?"
    r"|<[\w -]+>|wrong|(?:in)?correct|(?:in)?valid|expired|missing|empty|hashed|encrypted|changed|unknown|(?:in)?secure"
    r"|strong|stored|hidden|visible|different|needed|ignored|rejected|accepted|protected)\W?"
)
"""Placeholders and ordinary words that stand where a password would, in code and in prose."""
_COLUMN = re.compile(rf"(?i)[ *`]*(?:\w+ )?{_NAME}[ *`]*")
_TABLE = re.compile(r"^(?:\|.*\|[ \t]*\r?(?:\n|\Z)){3,}", re.MULTILINE)
_ASKS_FOR_ONE = re.compile(
    rf"(?i){_NAME}[^.?!\n]{{0,60}}[?:？][^?\n]{{0,80}}\Z|(?:send|enter|paste|provide|tell)[^.?!\n]{{0,40}}{_NAME}"
)
_PRIVATE_KEY = re.compile(
    r"-{4,5} ?BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY.*?(?:END [A-Z0-9 ]{0,30}PRIVATE KEY[A-Z ]{0,8}-*|\Z)"
    r"|PuTTY-User-Key-File.*?(?:Private-MAC: \w+|\Z)",
    re.DOTALL,
)
# The rules are slow, so they see only lines that could hold something.
_SHAPED = re.compile(r"(?<![\w+/=-])[\w+/=-]{16}|://[^\s/]{0,512}@|xox|\bA[KP]|\beyJ", re.ASCII)
_NAMES_BEGIN = (
    *("pass", "pw", "psk", "kennwort", "contrase", "senha", "secret", "api", "access", "private", "token", "pin"),
    *("key=", "login", "cred", "identified", "密", "口令", "パス", "비밀", "ароль"),
)
_COMMANDS_BEGIN = (
    *("curl", "wget", "http ", "mysql", "mariadb", "mongo", "redis-cli", "sqlcmd", "zip ", "7z", "ldap", "sshpass"),
    *(" login", "://"),
)
# Trying `_SHAPED` at every character is slow too. It can begin only with one of these, or with a long run.
_SHAPES_BEGIN = ("xox", "AK", "AP", "eyJ")
_RUN_MASK = re.sub(rb"[\w+/=-]", b"x", bytes(range(256)))
_RUN = re.compile(b"x" * 16 + b"x*")
_TOKEN_END = re.compile(r"(?:[\w+/=-]|\.(?=\w))*", re.ASCII)


@cache
def _compiled(rules: tuple[str, ...]) -> list[re.Pattern[str]]:
    return list(map(re.compile, rules))


@cache
def _shapes() -> tuple[re.Pattern[str], ...]:
    """The rules that know a credential by its own shape. Their library is slow to import."""
    from detect_secrets.plugins.base import RegexBasedDetector

    rules = [re.compile(rule) for rule in _KEY_RULES]
    for name in _PLUGINS.split():
        for item in vars(import_module(f"detect_secrets.plugins.{name}")).values():
            if isinstance(item, type) and issubclass(item, RegexBasedDetector) and item is not RegexBasedDetector:
                rules += item().denylist
    return tuple(rules)


def _rules(line: str, *, by_shape: bool) -> Iterator[re.Pattern[str]]:
    """The rules that could match in this line."""
    lower = line.lower()
    yield from _compiled(_NAMED_RULES) if any(word in lower for word in _NAMES_BEGIN) else ()
    yield from _compiled(_COMMAND_RULES) if any(word in lower for word in _COMMANDS_BEGIN) else ()
    yield from _shapes() if by_shape and _SHAPED.search(line) else ()


def _openings(text: str, *, by_shape: bool) -> list[int]:
    """The places at which a rule could match."""

    def places(within: str, opening: str) -> Iterator[int]:
        at = -1
        while (at := within.find(opening, at + 1)) >= 0:
            yield at

    plain = text.encode("ascii", "replace")  # One byte for each character, so that places stay the same.
    lower = plain.lower().decode()
    found = [at for word in (*_NAMES_BEGIN, *_COMMANDS_BEGIN) for at in places(lower if word.isascii() else text, word)]
    if by_shape:
        found += (run.start() for run in _RUN.finditer(plain.translate(_RUN_MASK)))
        found += (at for opening in _SHAPES_BEGIN for at in places(text, opening) if _SHAPED.match(text, at))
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


def _spans(text: str, *, by_shape: bool = True) -> Iterator[tuple[int, int]]:
    done, token_ends = 0, _TokenEnds(text)
    for at in _openings(text, by_shape=by_shape):
        if at < done:
            continue
        start = max(text.rfind("\n", done, at) + 1, at - 256, done - 256, 0)
        end = text.find("\n", at, start + _WINDOW_CHARS)
        if end >= 0 and text[max(start, end - 8) : end].rstrip("*_ \r").endswith((":", "：", "\\")):
            end = text.find("\n", end + 2, start + _WINDOW_CHARS)  # The value may be on the next line.
        # Windows within one long line overlap, so that no secret falls between two.
        end, done = (end, end) if end >= 0 else (start + _WINDOW_CHARS, start + _WINDOW_CHARS - 256)
        for rule in _rules(text[start:end], by_shape=by_shape):
            for found in rule.finditer(text[start:end]):
                low, high = found.span("value" if "value" in rule.groupindex else 0)
                low += len(found[0]) - len(found[0].lstrip()) if "value" not in rule.groupindex else 0
                if not _NO_SECRET.fullmatch(text, start + low, start + high):
                    is_closed = found[0].endswith(("@", " ", '"'))
                    yield start + low, start + high if is_closed else token_ends.after(start + high)
        if end >= len(text):
            return


def _columns(text: str) -> Iterator[tuple[int, int]]:
    """The cells of a Markdown table that stand under a heading such as "Password", or beside one in two columns."""
    for table in _TABLE.finditer(text) if "|\n" in text or "|\r" in text else ():
        rows = [
            list(re.compile(r"(?<=\|)[^|\n]*(?=\|)").finditer(text, *line.span()))
            for line in re.compile(r".+").finditer(text, *table.span())
        ]
        columns = [at for at, cell in enumerate(rows[0]) if _COLUMN.fullmatch(cell[0])]
        cells = [row[at] for row in rows[2:] for at in columns if at < len(row)]
        cells += (row[1] for row in rows[2:] if len(row) == 2 and _COLUMN.fullmatch(row[0][0]))
        for cell in cells:
            if (value := cell[0].strip(" `*")) and not _NO_SECRET.fullmatch(value):
                yield (start := cell.start() + cell[0].index(value)), start + len(value)


def redact(text: str) -> str:
    """`text` with each credential that is detected replaced by `MARK`."""
    if "PRIVATE KEY" in text or "PuTTY" in text:
        text = _PRIVATE_KEY.sub(MARK, text)
    parts, done = [], 0
    for start, end in sorted([*_spans(text), *_columns(text)]):
        if start >= done:
            parts += [text[done:start], MARK]
        done = max(done, end)
    return "".join([*parts, text[done:]]) if parts else text


def values(text: str, *, typed: bool) -> list[str]:
    """The credentials in a text that are worth masking wherever they recur.

    Source code is full of `password = "test"`, so a short plain word counts only where a user `typed` it.
    """
    spans = (*_spans(text, by_shape=False), *_columns(text))  # A key with a known shape is masked anyway.
    found = (text[start:end].rstrip(".,;:").strip("\"'`*") for start, end in spans)
    # In a URL or a connection string, the next field has been taken for a part of the value.
    found = (part for one in found for part in {one, re.split(r"[&;]\w+=", one)[0]})
    return [one for one in found if len(one) >= (4 if typed else 12 if one.isalpha() else 6)]


def answered(question: str, answer: str) -> list[str]:
    """The credential in a short answer to a question that asks for one."""
    words = answer.split() if len(answer) <= 200 else []
    if not (0 < len(words) <= 4 and _ASKS_FOR_ONE.search(question)):
        return []
    bare = [word.rstrip(".,").strip("\"'`") for word in words]
    return [
        word for word in bare if len(word) >= 6 and (re.fullmatch(_ODD, word) or (len(words) == 1 and len(word) >= 10))
    ]


def without(text: str, known: Sequence[str]) -> str:
    """`text` with `MARK` for each of these values, where it is not a part of a longer word."""
    for value in known:
        text = re.sub(rf"(?:(?<![A-Za-z0-9])|(?<=\\[nt])|(?<=-p)){re.escape(value)}(?![A-Za-z0-9])", MARK, text)
    return text
