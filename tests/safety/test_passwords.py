"""A password is masked in all that other sessions see. Every one here is made up."""

import pytest

from memex.search.secrets import redact
from tests.support.chat import assistant, long_chat, post, step, user

FORMS = [
    "DB_PASS={}",
    "export PGPASSWORD='{}'",
    "MYSQL_PWD={} mysql shop",
    "smtp_pass: {}",
    "  password: {}\n  port: 5432",
    "spring.datasource.password={}",
    '{{"user": "ann", "passwd": "{}"}}',
    '{{\\"password\\": \\"{}\\"}}',
    "'password' => '{}',",
    "<password>{}</password>",
    "Server=db;Uid=sa;Pwd={};",
    "https://example.net/login?user=ann&password={}&next=1",
    "redis://:{}@cache:6379",
    "psql --password {} -h db",
    "deploy --db-password={}",
    "curl -su ann:{} https://example.net",
    "mysql -u root -p{} shop",
    "sshpass -p '{}' ssh box",
    "docker login -u ann -p {}",
    "redis-cli -h cache -a {} ping",
    "CREATE USER ann IDENTIFIED BY '{}';",
    "ALTER USER ann WITH PASSWORD '{}';",
    "**Password:** {}",
    "- **Password**: `{}`",
    "Password:\n{}",
    "pw: {}",
    "The wifi password is {}.",
    'my password for the bank is "{}"',
    "Your new password is **{}**",
    "Passwort: {}",
    "Пароль: {}",
    "| User | Password |\n|---|---|\n| ann | {} |\n",
    "| Setting | Value |\n|---|---|\n| Password | `{}` |\n",
]
ODD_FORMS = ["I changed my password to {} today", "log in with password {} please", "login: ann / {}", "密码为{}，别说"]


def test_the_usual_ways_of_writing_a_password_are_masked():
    written = [(form, value) for form in FORMS for value in ("Tr0ub4dor-x", "correcthorse")]
    written += [(form, "Tr0ub4dor-x") for form in ODD_FORMS]
    assert [form.format(value) for form, value in written if value[:6] in redact(f"See:\n{form.format(value)}")] == []


@pytest.mark.parametrize(
    "text",
    [
        "def login(user: str, password: str, token: Optional = None):\n    pass",
        "The password is incorrect. Password: required\nReset the password to continue!",
        "mkdir -p build && ssh -p 2222 box && mysql -u root -p shop && sort -u a:b",
        "PWD=/home/ann\nDB_PASSWORD=${DB_PASSWORD}\n12 passed, bypass: enabled, the pass is 3000m high",
        '--- PASS: TestLogin_Case2 (0.01s)\n{"author": {"login": "ann1984"}}',
        "| Name | Port |\n|---|---|\n| shop | 8080 |\n",
    ],
)
def test_code_and_talk_about_passwords_stay(text):
    assert redact(text) == text


TELLINGS = {
    "the assistant": [user("The router's password is Tr0ub4dor-x."), assistant("Type Tr0ub4dor-x into the router.")],
    "a tool": [
        user("Set up the router."),
        *step("env", "ROUTER_PASS=Tr0ub4dor-x"),
        assistant("The router takes Tr0ub4dor-x."),
    ],
    "an answer": [user("Set up the router."), assistant("What is the router's password?"), user("Tr0ub4dor-x")],
}


@pytest.mark.parametrize(
    ("telling", "hot_tokens"), list(zip(TELLINGS.values(), (100_000, 300, 300), strict=True)), ids=TELLINGS
)
def test_a_passwords_echo_is_masked_for_other_sessions_only(start, upstream, telling, hot_tokens):
    rig = start({"index": {"encoder": None, "hot_tokens": hot_tokens}}, workspace="team")
    history = [*telling, user("Then Tr0ub4dor-x opens the router, good."), *long_chat(20)[2:]]
    post(rig, [*history, user("What do I type into the router?")], {"x-memex-session": "s"})
    assert "Tr0ub4dor" in upstream.seen[-1].text
    # The server hands a request to the index only after its reply, so another request has to come between.
    pages = rig.http.get("/memex/v1/sessions/s/pages", params={"limit": 5}).json()["pages"]
    rig.wait_for_index()
    post(rig, [user("What opens the router?")])
    assert "[secret] opens the router" in upstream.seen[-1].text and "Tr0ub4dor" not in upstream.seen[-1].text
    for page in pages:
        for reach in ("?workspace=team", ""):
            opened = rig.http.post(f"/memex/v1/tools/memory_open{reach}", json={"page_id": page["id"]})
            assert "Tr0ub4dor" not in opened.raise_for_status().text
    found = rig.http.post("/memex/v1/tools/memory_search", json={"query": "opens the router"}).text
    assert "[secret] opens the router" in found and "Tr0ub4dor" not in found


def test_a_page_that_is_pinned_for_other_sessions_is_masked(start, upstream):
    rig = start()
    post(rig, [user("The router is in the hall. Its password is Tr0ub4dor-x.")], {"x-memex-session": "s"}, user="ann")
    page = rig.http.get("/memex/v1/sessions/s/pages").json()["pages"][0]["id"]
    rig.http.post("/memex/v1/pins", json={"page_id": page, "user": "ann"}).raise_for_status()
    post(rig, [user("Hello.")], user="ann")
    assert "in the hall" in upstream.seen[-1].text and "Tr0ub4dor" not in upstream.seen[-1].text
