"""The Python API."""

import asyncio
import inspect
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

import memex
from tests.dialects.model import Say
from tests.dialects.provider import Provider
from tests.dialects.task import ANSWER, PROMPT, Task, note
from tests.support.chat import assistant, function, long_chat, post, size, step, system, user

CONFIG = {"index": {"encoder": None, "triples": True}}
KEY = "The spare key is under the blue flowerpot."


@pytest.fixture
def archive(tmp_path):
    with memex.Archive(tmp_path / "data", config=CONFIG) as opened:
        yield opened


def test_what_is_added_is_found_and_opened_after_reopening(archive, tmp_path):
    archive.add("home", [user(KEY), assistant("Noted.")])
    archive.add("home", [user("Check the shed."), *step("a", "The shed holds a wheelbarrow.")])
    archive.close()
    with memex.Archive(tmp_path / "data", config=CONFIG) as reopened:
        hit = reopened.search("spare keys")[0]
        assert (hit.text, hit.role, hit.position) == (KEY, "user", 0) and 0 < hit.confidence <= 1
        assert reopened.page(hit.page_id).text == KEY
        page = reopened.page(reopened.search("wheelbarrow", session="home")[0].page_id)
        assert (page.role, page.position) == ("tool", 3)


def test_a_search_keeps_to_the_session_or_workspace_named(archive):
    archive.add("one", [user("A red key.")], workspace="team")
    archive.add("two", [user("A green key.")], workspace="team")
    archive.add("three", [user("A blue key.")])

    def colours(**scope):
        return {hit.text.split()[1] for hit in archive.search("key", **scope)}

    assert colours() == {"red", "green", "blue"} and len(colours(limit=1)) == 1
    assert (colours(workspace="team"), colours(session="one")) == ({"red", "green"}, {"red"})


def test_a_window_fits_recalls_and_extends_the_one_before(archive):
    history = [*long_chat(facts={4: KEY}), user("Where is the spare key?")]
    archive.add("home", history)
    window = archive.window("home", window_tokens=3000)
    assert size({"messages": window.messages}) <= window.tokens <= 3000 < window.history_tokens
    assert window.messages[0] == history[0] and KEY in window.messages[-1]["content"]
    assert archive.page(max(window.recalled, key=window.recalled.get)).text == KEY
    archive.add("home", [assistant("Under the flowerpot."), user("Thanks.")])
    assert archive.window("home", window_tokens=3000).messages[:-2] == window.messages


def test_a_short_session_is_its_own_window(archive):
    archive.add("home", [user(KEY)])
    assert archive.window("home").messages == [user(KEY)]


def test_facts_are_queried_exactly_and_the_newest_is_current(archive):
    archive.add("one", [user("My dentist is Okoro. My dentist's cat is Miso.")], workspace="me")
    archive.add("two", [user("Actually, my dentist is now Vogel.")], workspace="me")
    facts = archive.facts("My  Dentist", "is", workspace="me")
    assert [(fact.object, fact.current) for fact in facts] == [("Okoro", False), ("Vogel", True)]
    assert "Vogel" in archive.page(facts[1].page_id).text
    assert archive.facts("dentist") == archive.facts("my dentist", "costs") == []
    assert [fact.current for fact in archive.facts("my dentist", session="one")] == [True]


def test_threads_that_add_to_one_session_lose_nothing(archive):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: archive.add("home", [user(f"Note {n}.")]), range(12)))
    assert {message["content"] for message in archive.window("home").messages} == {f"Note {n}." for n in range(12)}


def test_a_server_takes_over_the_folder_and_hands_it_back(archive, start, tmp_path):
    archive.add("home", [user(KEY)])
    archive.close()
    rig = start()
    assert rig.http.get("/memex/v1/sessions/home/messages").json()["messages"] == [user(KEY)]
    with pytest.raises(memex.MemexError, match=r"in use|open"):
        memex.Archive(tmp_path / "data", config=CONFIG)
    post(rig, [user(KEY), assistant("Noted."), user("Bye.")], {"x-memex-session": "home"})
    start({"data_dir": tmp_path / "elsewhere"})
    with memex.Archive(tmp_path / "data", config=CONFIG) as reopened:
        assert reopened.window("home").messages[2] == user("Bye.")


def test_bad_input_names_its_cause_and_changes_nothing(archive, tmp_path):
    archive.add("home", [user(KEY)])
    for call, cause in (
        (lambda: archive.add("", [user("x")]), "session"),
        (lambda: archive.add(7, [user("x")]), "session"),
        (lambda: archive.add("home", [user("x")], workspace=7), "workspace"),
        (lambda: archive.page(7.5), "page_id"),
        (lambda: memex.Archive(tmp_path / "why?"), r"'\?'"),
        (lambda: archive.add("new", []), "message"),
        (lambda: archive.add("home", ["text"]), "dict"),
        (lambda: archive.add("home", user("one, not a list")), "list"),
        (lambda: archive.add("home", [{"role": "user", "content": object()}]), "JSON"),
        (lambda: archive.add("home", [user("fine"), {"content": "x"}]), "role"),
        (lambda: archive.search("key", limit=0), "limit"),
        (lambda: archive.search(None), "query"),
        (lambda: archive.search("key", session="absent"), "absent"),
        (lambda: archive.page("p000000000000"), "no page"),
        (lambda: archive.page("' OR 1=1"), "no page"),
        (lambda: archive.window("absent"), "absent"),
        (lambda: archive.window("home", window_tokens=5), "window_tokens"),
        (lambda: archive.window("home", [user("x")], api="gemini"), "api"),
        (lambda: archive.window("home", api="messages"), "whole history"),
        (lambda: archive.window("home", [system()]), "beside its system prompt"),
        (lambda: archive.window("home", [user("x")], tools=["shell"]), "tools"),
        (lambda: archive.window("home", [user("x")], api="responses", fields={"conversation": "c"}), "conversation"),
        (lambda: archive.run_tool("home", "shell", {}), "no memory tool"),
        (lambda: archive.pin("Where?"), "where the pin holds"),
        (lambda: archive.unpin("pin_0"), "no pin"),
        (lambda: archive.erase(""), "user"),
        (lambda: archive.forget("absent"), "absent"),
        (lambda: memex.Archive(tmp_path / "other", tenant="acme"), "no tenant"),
        (lambda: memex.Archive(tmp_path / "other", config={"indx": {}}), "indx"),
    ):
        with pytest.raises(memex.MemexError, match=cause):
            call()
    assert archive.window("home").messages == [user(KEY)]
    archive.close()
    with pytest.raises(memex.MemexError, match="closed"):
        archive.search("key")


def test_facts_say_when_they_are_off(tmp_path):
    with (
        memex.Archive(tmp_path, config={"index": {"encoder": None}}) as plain,
        pytest.raises(memex.MemexError, match="triples"),
    ):
        plain.facts("my dentist")


def test_adding_by_name_by_id_and_for_two_users_loses_nothing(tmp_path):
    with memex.Archive(tmp_path, config={"index": {"encoder": None}}) as archive:

        def add(text, session="chat", **scope):
            archive.add(session, [{"role": "user", "content": text}, {"role": "assistant", "content": "OK."}], **scope)

        add("walrus", user="ann")
        add("two")
        add("three", archive.search("walrus")[0].session)
        add("four", user="ann")
        add("other", user="bob")
        with pytest.raises(memex.MemexError, match="Several end users"):
            add("whose?")
        add("five", user="ann")
        said = [message["content"] for message in archive.window("chat", user="ann").messages[::2]]
        assert said == ["walrus", "two", "three", "four", "five"]
        assert archive.search("walrus", user="bob") == []


def test_an_agent_with_a_loop_of_its_own_finishes_a_task_of_three_windows(archive):
    """The whole history and the tools go in, with the SDK's own objects among them, and it runs the memory tools."""
    history, tools = [user(PROMPT)], [{"name": "read", "input_schema": {"type": "object"}}]
    fields = {"system": "Be careful.", "max_tokens": 1000}
    options = {"api": "messages", "model": "claude-opus-5", "window_tokens": 6000, "memory_tools": True}
    with Provider(Task(36)) as provider:
        client = anthropic.Anthropic(base_url=provider.url.removesuffix("/v1"), api_key="dummy")
        while True:
            window = archive.window("task", history, tools=tools, fields=fields, **options)
            reply = client.messages.create(**window.request, extra_headers=window.headers)
            if not (calls := [block for block in reply.content if block.type == "tool_use"]):
                break
            results = [
                {"type": "tool_result", "tool_use_id": call.id}
                | {
                    "content": archive.run_tool("task", call.name, call.input)
                    if call.name in window.memory_tools
                    else note(int(call.input["path"]))
                }
                for call in calls
            ]
            history += [reply, user(results)]
    assert reply.content[-1].text == ANSWER and not provider.refusals
    assert max(seen.tokens for seen in provider.exchanges) <= 6000 < window.history_tokens / 3
    assert archive.messages("task")[2].keys() == {"role", "content"}


def test_the_openai_sdks_message_is_archived_as_the_sdk_would_send_it(archive):
    with Provider(lambda exchange: Say("", (("shell", {"command": "ls"}),))) as provider:
        create = openai.OpenAI(base_url=provider.url, api_key="dummy").chat.completions.create
        reply = create(model="gpt-5", messages=[user("Look.")]).choices[0].message
        history = [user("Look."), reply, {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "a.py"}]
        create(model="gpt-5", messages=history)
    archive.add("home", history)
    assert archive.window("home").messages == provider.exchanges[-1].body["messages"]


def test_tools_count_towards_a_window_and_the_memory_tools_come_only_when_asked_for(archive):
    archive.add("home", [*long_chat(), user("Go on.")])
    tools = [function(f"tool_{number}") for number in range(30)]
    window = archive.window("home", tools=tools, window_tokens=3000)
    assert window.request["tools"] == tools and size(window.request) <= 3000 and not window.memory_tools
    window = archive.window("other", archive.messages("home"), window_tokens=3000, memory_tools=True)
    assert [tool["function"]["name"] for tool in window.request["tools"]] == list(window.memory_tools) != []
    assert "Turn 2:" in archive.run_tool("other", window.memory_tools[1], json.dumps({"page_id": "#4"}))
    assert "query must be" in archive.run_tool("other", window.memory_tools[0], {})


@pytest.mark.parametrize("reopened", [False, True])
def test_a_changed_system_prompt_takes_the_place_of_the_old(archive, tmp_path, reopened):
    archive.add("home", [system("Be formal."), user("Hello."), assistant("Good day.")])
    if reopened:
        archive.close()
        archive = memex.Archive(tmp_path / "data", config=CONFIG)
    with archive:
        archive.add("home", [system("Be casual."), user("Bye."), system("It is late.")])
        expected = [system("Be casual."), user("Hello."), assistant("Good day."), user("Bye."), system("It is late.")]
        assert archive.window("home").messages == expected and len(archive.sessions()) == 1
        archive.add("home", [system("Be brief.")])
        assert archive.window("home").messages == [system("Be brief."), *expected[1:]]


def test_a_page_opens_by_the_number_that_a_window_cites(archive):
    archive.add("home", [*long_chat(facts={4: KEY}), user("Where is the spare key?")], user="ann")
    assert "#8" in archive.window("home", window_tokens=3000).messages[-1]["content"]
    assert {archive.page(name).text for name in ("8", "#8", 8)} == {KEY}
    archive.add("shed", [user("Check the shed."), *step("a", "A wheelbarrow.")], user="bob")
    assert archive.page("8", session="home").text == archive.page("8", user="ann").text == KEY
    assert archive.page(2, session="shed").position == 1
    with pytest.raises(memex.MemexError, match="session"):
        archive.page("8")
    for scope in ({"user": "bob"}, {"session": "shed"}):
        with pytest.raises(memex.NotFound):
            archive.page(archive.page("8", user="ann").id, **scope)


def test_a_pin_is_in_its_own_users_windows_until_it_is_unpinned(archive):
    for name in ("ann", "bob"):
        archive.add("chat", [user("Hello.")], user=name)
    pin = archive.pin("Answer in French.", user="ann")
    assert archive.pin("Answer in French.", user="ann") == pin and archive.pins(session="chat", user="ann") == [pin]
    assert "French" in repr(archive.window("chat", user="ann")) and archive.pins(user="bob") == []
    assert "French" not in repr(archive.window("chat", user="bob"))
    with pytest.raises(memex.NotFound):
        archive.unpin(pin.id, user="bob")
    archive.unpin(pin.id)
    assert "French" not in repr(archive.window("chat", user="ann"))


def test_a_page_a_session_and_an_end_user_are_deleted_and_nothing_else(archive):
    history, odd = [user(KEY), assistant("Noted."), user("Bye.")], "bob~via=app"
    for session, name in (("one", "ann"), ("two", "ann"), ("one", odd), ("one", "bob")):
        archive.add(session, history, user=name)
    archive.pin("Answer in French.", user=odd)
    page = archive.page(0, session="one", user="ann")
    assert archive.delete_page(page.id).pages == (page.id,)
    archive.add("one", [assistant("Bye."), user("Wait.")], user="ann")
    assert KEY not in repr([archive.window("one", user="ann"), archive.window("one", history, user="ann")])
    assert KEY not in repr(archive.window("one", history, user="ann", api="messages", workspace="team"))
    assert len(archive.forget("two").sessions) == 1 and archive.search("flowerpot", user="ann") == []
    erased = archive.erase(odd)
    assert (len(erased.sessions), len(erased.pins), archive.erase(odd).sessions) == (1, 1, ())
    assert {(one.name, one.user) for one in archive.sessions()} == {("one", "ann"), ("one", "bob")}
    assert [hit.text for hit in archive.search("flowerpot")] == [KEY]


async def test_async_code_has_every_method_and_keeps_its_loop(archive):
    public = {name for name, _ in inspect.getmembers(memex.Archive, inspect.isfunction) if name[0] != "_"}
    assert all(inspect.iscoroutinefunction(getattr(archive.aio, name)) for name in public)
    loop_ran = threading.Event()

    def slow_messages():
        assert loop_ran.wait(20)
        yield user(KEY)

    asyncio.get_running_loop().call_soon(loop_ran.set)
    await archive.aio.add("home", slow_messages())
    assert (await archive.aio.search("spare key"))[0].text == KEY
