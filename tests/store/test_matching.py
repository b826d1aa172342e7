"""Which history is which: forks, spellings, and clients that clear, trim or compact their own."""

import random

import pytest

from memex.evals.harness.scripted import Say
from tests.support.chat import assistant, in_turn, long_chat, post, prose, step, system, user

NAMED = {"x-memex-session": "work"}
FACT = {4: "The spare key is under the blue flowerpot."}
QUESTION = user("Where is the spare key?")


def exported(rig, session):
    return rig.http.get(f"/memex/v1/sessions/{session}/messages").json()["messages"]


def session_of(response):
    return response.headers["x-memex-session"]


def test_chats_that_open_alike_get_their_own_sessions(start):
    rig, opening = start(), [system(), user("hi"), assistant("OK.")]
    sessions = [
        session_of(post(rig, history)) for history in (opening[:2], [*opening, user("cats")], [*opening, user("dogs")])
    ]
    assert sessions[0] == sessions[1] != sessions[2]
    assert exported(rig, sessions[1])[-1] == user("cats") and exported(rig, sessions[2])[-1] == user("dogs")
    assert session_of(post(rig, [system("a"), user("yo")])) != session_of(post(rig, [system("b"), user("yo")]))


def test_forgetting_one_session_spares_what_another_reaches(start):
    rig, opening = start(), [user("hi"), assistant("OK.")]
    cats, dogs = (session_of(post(rig, [*opening, user(topic)])) for topic in ("cats", "dogs"))
    assert rig.http.delete(f"/memex/v1/sessions/{cats}").json()["forgotten"] == [cats]
    rig = start()
    assert exported(rig, dogs) == [*opening, user("dogs")]
    assert rig.http.get(f"/memex/v1/sessions/{cats}/messages").status_code == 404
    assert rig.http.post("/memex/v1/search", json={"query": "cats"}).json()["results"] == []
    assert session_of(post(rig, [*opening, user("cats")])) not in (cats, dogs)


def test_another_spelling_is_the_same_message_and_is_exported_as_sent(start):
    rig, history = start(), [*long_chat(), user("hi")]
    first = post(rig, history)
    marked = [{"type": "text", "text": history[3]["content"], "cache_control": {"type": "ephemeral"}}]
    history[3] = {"content": marked, "role": "user"}
    history[4] = {**history[4], "refusal": None}
    history += [assistant("OK."), user("more")]
    second = post(rig, history)
    assert (session_of(second), second.headers["x-memex-prefix"]) == (
        session_of(first),
        first.headers["x-memex-prefix"],
    )
    assert exported(start(), session_of(first)) == history


def test_our_session_id_can_be_sent_back(start):
    rig, history = start(), [*long_chat(), user("hi")]
    first = post(rig, history)
    second = post(rig, [*history, assistant("OK."), user("more")], {"x-memex-session": session_of(first)})
    assert (session_of(second), second.headers["x-memex-prefix"]) == (
        session_of(first),
        first.headers["x-memex-prefix"],
    )


def test_the_last_reply_is_archived_until_its_echo_replaces_it(start, upstream):
    upstream.script = in_turn(Say("Try the quince jam."), Say("Bye."))
    rig = start()
    session = session_of(post(rig, [user("Breakfast?")], stream=True))
    rig = start()

    def texts():
        return [page["text"] for page in rig.http.get(f"/memex/v1/sessions/{session}/pages").json()["pages"]]

    assert texts() == ["Breakfast?", "Try the quince jam."]
    post(rig, [user("Breakfast?"), assistant("Try the jam."), user("Thanks")])
    assert texts() == ["Breakfast?", "Try the jam.", "Thanks", "Bye."]


@pytest.mark.parametrize("where", [1, 7, 9])
def test_what_an_edit_leaves_behind_is_out_of_reach(start, upstream, where):
    rig, history = start(), [*long_chat(facts=FACT), user("hi")]
    post(rig, history, NAMED)
    post(rig, [*history[:where], user("Something else."), *long_chat(41)[2:], QUESTION], NAMED)
    assert "flowerpot" not in upstream.seen[-1].text


def test_an_edit_that_keeps_the_later_messages_is_still_an_edit(start, upstream):
    rig, history = start(), [*long_chat(facts={1: FACT[4]}), user("hi")]
    post(rig, history, NAMED)
    history[3] = user("Never mind.")
    post(rig, [*history, assistant("OK."), QUESTION], NAMED)
    assert "flowerpot" not in upstream.seen[-1].text


@pytest.mark.parametrize("restart", [False, True])
def test_cleared_tool_results_keep_their_originals_and_the_epoch(start, upstream, restart):
    rng, rig = random.Random(1), start()
    history = [user("Audit."), *step("a", f"{prose(rng, 200)}\n{FACT[4]}")]
    history += [message for n in range(25) for message in step(n, prose(rng, 150))]
    before = post(rig, history, NAMED)
    rig = start() if restart else rig
    history[2] = {**history[2], "content": "[cleared]"}
    history += [assistant("Done."), QUESTION]
    assert post(rig, history, NAMED).headers["x-memex-prefix"] == before.headers["x-memex-prefix"]
    assert "flowerpot" in upstream.seen[-1].text
    assert exported(rig, "work") == history


def test_a_result_cleared_while_in_view_goes_as_the_client_wishes(start, upstream):
    rig, history = start(), [user("Audit."), *step("a", "long output " * 50), *step("b", "x")]
    post(rig, history, NAMED)
    history[2] = {**history[2], "content": "[cleared]"}
    assert post(rig, [*history, *step("c", "y")], NAMED).headers["x-memex-action"] == "passthrough"
    assert "long output" not in upstream.seen[-1].text


@pytest.mark.parametrize("kept", [1, 3], ids=["system", "system and first exchange"])
def test_a_client_that_slides_its_own_window_keeps_one_session(start, upstream, kept):
    rig, full = start(), [*long_chat(50, FACT), QUESTION]
    prefixes = set()
    for end in range(2, len(full) + 1, 2):
        sent = full[:kept] + full[max(kept, end - 41) : end] if end > kept else full[:end]
        rig = start() if end == 80 else rig
        prefixes.add(post(rig, sent, NAMED).headers["x-memex-prefix"])
    assert "flowerpot" in upstream.seen[-1].text
    assert len(prefixes) < 12
    assert exported(rig, "work") == sent
    assert len(rig.services.engine.archive.log.select("kind = 'message'")) == len(full) - 1


@pytest.mark.parametrize("sign", ["header", "summary", "kept tail", "none"])
def test_a_compaction_keeps_what_was_dropped_searchable(start, upstream, sign):
    summary = "We went through a long list of words about rivers.\nNothing is left to be done."
    upstream.script = in_turn(Say(summary))
    rig, history = start(), [*long_chat(facts=FACT), user("Sum up.")]
    post(rig, history, NAMED)
    compacted = [system(), user(f"So far: {summary}" if sign == "summary" else "So far: words."), assistant("OK.")]
    compacted += [*history[-3:], assistant("Fine.")] if sign == "kept tail" else []
    post(start(), [*compacted, user("Go on")], NAMED | ({"x-memex-compacted": "true"} if sign == "header" else {}))
    rig, latest = start(), [*compacted, user("Go on"), assistant("OK."), QUESTION]
    post(rig, latest, NAMED)
    assert ("flowerpot" in upstream.seen[-1].text) == (sign != "none")
    assert compacted[1]["content"] in upstream.seen[-1].text
    assert exported(rig, "work") == latest


def test_a_title_call_is_untouched_and_moves_nothing(start, upstream):
    answer = "A reply that is long enough to be taken for a summary of it all."
    upstream.script = in_turn(Say(answer))
    rig, history = start(), [*long_chat(), user("hi")]
    before = post(rig, history, NAMED)
    title = [user(f"Generate a short title for this chat: {'words ' * 3000} {answer}")]
    assert post(rig, title, NAMED).headers["x-memex-action"] == "passthrough"
    assert upstream.seen[-1].json["messages"] == title
    assert exported(rig, "work") == history
    after = post(rig, [*history, assistant(answer), user("more")], NAMED)
    assert after.headers["x-memex-prefix"] == before.headers["x-memex-prefix"]


def test_a_named_session_stays_in_its_workspace(start):
    rig, history = start(), [user("hi")]
    post(rig, history, NAMED | {"x-memex-workspace": "garden"})
    post(rig, [*history, assistant("OK."), user("more")], NAMED)
    assert [one["workspace"] for one in rig.http.get("/memex/v1/sessions").json()["sessions"]] == ["garden"]


def test_trees_that_were_pushed_out_of_memory_carry_on(start, upstream):
    rig, chats = start({"storage": {"cache_mib": 0}}), [long_chat(30), long_chat(31)]
    for end in (50, 52):
        for history in chats:
            post(rig, history[:end])
    earlier, _, later, _ = (seen.json["messages"] for seen in upstream.seen)
    assert later[: len(earlier)] == earlier


def test_going_back_to_an_older_branch_makes_it_the_newest(start):
    rig, opening = start(), [user("hi"), assistant("OK.")]
    for topic in ("cats", "dogs", "cats"):
        post(rig, [*opening, user(topic)], headers=NAMED)
    assert exported(rig, "work") == [*opening, user("cats")]
