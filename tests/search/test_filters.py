"""Narrowing `memory_search`, and opening a page with its neighbours."""

import re

import pytest

from memex.evals.harness.scripted import Say, tool_call
from tests.support.chat import assistant, in_turn, post, step, user

TEAM = {"x-memex-workspace": "team"}
SPRING = [user("[2024-03-01] The boiler leaks."), assistant("A boiler needs a seal."), user("Thanks.")]
AUTUMN = [
    user("[2024-10-01] The boiler hums."),
    *step("read", "boiler log: fan worn"),
    assistant("Fine."),
    user("Bye."),
]


@pytest.fixture
def rig(start):
    rig = start()
    for name, history in (("spring", SPRING), ("autumn", AUTUMN)):
        post(rig, history, TEAM | {"x-memex-session": name}, user="ann")
    post(rig, [user("The boiler is private.")], {"x-memex-session": "outside"}, user="bob")
    return rig


def tool(rig, name, scope="", **arguments):
    return rig.http.post(f"/memex/v1/tools/memory_{name}{scope}", json=arguments).text


def found(text):
    return set(re.findall("leaks|seal|hums|worn|private", text))


def test_each_filter_narrows_a_search(rig):
    for filters, expected in (
        ({"since": None, "role": ""}, {"leaks", "seal", "hums", "worn", "private"}),
        ({"until": "2024-03-01"}, {"leaks", "seal"}),
        ({"since": "2024-03-02", "until": "2024-12-31T10:00"}, {"hums", "worn"}),
        ({"role": "Tool"}, {"worn"}),
        ({"session": "spring", "role": "user"}, {"leaks"}),
    ):
        assert found(tool(rig, "search", query="boiler", **filters)) == expected


def test_a_filter_never_widens_the_reach(rig):
    assert found(tool(rig, "search", "?user=bob", query="boiler")) == {"private"}
    for scope in ("?workspace=team", "?user=ann", "?session=spring"):
        assert "no such session" in tool(rig, "search", scope, query="boiler", session="outside")


def test_a_page_opens_with_its_neighbours(rig):
    page_id = re.search(r"p[0-9a-f]{12}", tool(rig, "search", query="seal"))[0]
    for scope in ("", "?session=spring"):
        assert found(tool(rig, "open", scope, page_id=page_id)) == {"seal"}
        assert re.search("leaks.*seal.*Thanks", tool(rig, "open", scope, page_id=page_id, around=1))


@pytest.mark.parametrize(
    ("filters", "said"),
    [
        ({"since": "last spring"}, "Error: since must be a date"),
        ({"since": "2025-01-01", "until": "2024-01-01"}, "Error: since must not be later"),
        ({"role": "boss"}, "Error: role must be one of"),
        ({"session": ["spring"]}, "Error: session must be"),
        ({"session": "outside"}, "Error: there is no such session"),
        ({"session": "autumn", "role": "tool"}, "1 of 1 matches"),
    ],
)
def test_the_model_gets_a_short_error_for_a_malformed_filter(rig, upstream, filters, said):
    upstream.script = in_turn(Say(None, [tool_call("m1", "memory_search", {"query": "boiler", **filters})]), Say("So."))
    assert post(rig, [user("What about it?")], TEAM, user="ann").headers["x-memex-action"] == "paged"
    assert said in upstream.seen[-1].json["messages"][-1]["content"]
