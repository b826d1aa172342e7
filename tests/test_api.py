"""The Python API."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import memex
from tests.support.chat import assistant, long_chat, post, size, step, user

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
        (lambda: archive.page(7), "page_id"),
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
