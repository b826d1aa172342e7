"""Faults that paging proxies are known for, through a real socket."""

import base64
import gzip
import json
import random
import re
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import zstandard

from memex.evals.harness import rules
from memex.evals.harness.scripted import Say
from tests.support.chat import assistant, error, long_chat, post, prose, size, step, strict, system, user

CUT_SHORT = "over; task cut short"


def png(width, height, padding=300_000):
    head = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", width, height)
    url = "data:image/png;base64," + base64.b64encode(head + random.Random(1).randbytes(padding)).decode()
    return {"type": "image_url", "image_url": {"url": url}}


def test_a_short_tool_exchange_is_forwarded_byte_for_byte(start, upstream):
    body = json.dumps(
        {"messages": [system(), user("ls"), *step("a", "x")], "model": "m", "new": 1.50}, indent=3
    ).encode()
    response = start().http.post("/v1/chat/completions", content=body)
    assert upstream.seen[0].body == body
    assert (response.headers["x-memex-action"], response.headers["x-memex-budget"]) == ("passthrough", "ok")
    assert response.headers["x-memex-tokens-in"] == response.headers["x-memex-tokens-out"]


def test_no_cut_falls_inside_a_span(start, upstream):
    rig, rng, history = start(), random.Random(1), [system(), user("Fix the build.")]
    for number in range(40):
        history += step(number, *(prose(rng, rng.randint(5, 250)) for _ in range(rng.randint(1, 3))))
        assert post(rig, history, vendor_field={"a": 1}).status_code == 200
        view = upstream.seen[-1].json
        assert not rules.violations(view["messages"])
        assert size(view) <= 2000
        assert view["messages"][-1] == history[-1]
        assert view["vendor_field"] == {"a": 1}


def test_a_step_that_has_left_is_a_line_of_the_trail(start, upstream):
    rng = random.Random(2)
    history = [system(), user("Fix it."), *(m for n in range(12) for m in step(n, f"{prose(rng, 900)} end{n}"))]
    post(start(window_tokens=8000), history)
    task, *tail = upstream.seen[0].json["messages"][1:]
    assert tail == history[-len(tail) :] and len(tail) < 8
    assert re.search(r"\n#17 shell: run 8 → .* end8\n", task["content"])


def test_roles_alternate_and_archived_text_stays_out_of_the_system_prompt(start, upstream):
    rig, history = start(core_facts=["The user is vegetarian."]), long_chat(45)
    for end in range(2, len(history), 2):
        post(rig, history[:end])
        view = upstream.seen[-1].json["messages"]
        assert not rules.violations(view)
        assert view[0] == history[0]
        assert "The user is vegetarian." in view[1]["content"]
    assert [message["role"] for message in view if "<memex-catalog>" in message["content"]] == ["user"]


def test_a_page_can_be_a_core_fact(start, upstream):
    rig = start()
    session = post(rig, [user("Deploys freeze on Fridays.")]).headers["x-memex-session"]
    page = rig.http.get(f"/memex/v1/sessions/{session}/pages").json()["pages"][0]["id"]
    post(start(core_facts=[page, "p000000000000"]), [user("Hello")])
    assert "Deploys freeze on Fridays." in upstream.seen[-1].text


def test_a_huge_tool_result_keeps_both_ends(start, upstream):
    output = "\n".join(f"line {n} of the log" for n in range(30_000))
    rig = start()
    response = post(rig, [user("Read the log."), *step("a", output, "small")])
    *_, big, small = upstream.seen[0].json["messages"]
    assert big["content"].startswith("line 0 of") and big["content"].endswith("line 29999 of the log")
    assert "archived as page" in big["content"] and small["content"] == "small"
    assert response.headers["x-memex-budget"] == "ok" and size(upstream.seen[0].json) <= 2000


def test_the_newest_user_text_is_never_cut_and_the_excess_is_declared(start, upstream):
    rig, huge = start(), "word " * 5000
    history = [*long_chat(20), user(huge)]
    assert post(rig, history).headers["x-memex-budget"] == "over; newest user message"
    assert upstream.seen[-1].json["messages"][-1] == user(huge)
    assert len(upstream.seen[-1].json["messages"]) == 2 and "tools" not in upstream.seen[-1].json
    assert post(rig, [*history, assistant("Read."), user("Thanks")]).headers["x-memex-budget"] == CUT_SHORT
    assert size(upstream.seen[-1].json) <= 2000


def test_a_document_in_the_first_message_does_not_block_the_rest(start, upstream):
    rig, history = start(), [user("Study this: " + "clause " * 9000 + "The end.")]
    assert post(rig, history).headers["x-memex-budget"].startswith("over")
    assert post(rig, [*history, assistant("Done."), user("Go on")]).headers["x-memex-budget"] == CUT_SHORT
    first, answer, _ = upstream.seen[-1].json["messages"]
    assert (
        first["content"].startswith("Study this:") and "The end." in first["content"] and answer == assistant("Done.")
    )


def test_a_large_preamble_leaves_room_for_long_epochs(start, upstream):
    rig, history = (
        start(window_tokens=12_000, recall={"selector": "none"}),
        [system("rule " * 9000), *long_chat(80)[1:]],
    )
    prefixes = [post(rig, history[:end]).headers["x-memex-prefix"] for end in range(2, len(history), 2)]
    assert 1 < len(set(prefixes)) <= 10
    too_large = post(rig, [system("rule " * 13_000), user("hi")])
    assert too_large.headers["x-memex-budget"] == "over; system prompt and tools"


def test_the_same_request_twice_is_stored_once_and_gets_the_same_view(start, upstream):
    rig, history = start(), [*long_chat(facts={3: "My locker code is 4471."}), user("What is my locker code?")]
    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(lambda _: post(rig, history), range(4)))
    rig = start(low_water=0.6)
    responses.append(post(rig, history))
    assert len({seen.body for seen in upstream.seen}) == 1 and "4471" in upstream.seen[0].text
    assert len({(r.headers["x-memex-session"], r.headers["x-memex-prefix"]) for r in responses}) == 1
    assert len(rig.services.engine.archive.log.select("kind = 'message'")) == len(history) - 1


def test_recall_stays_in_place_for_the_rest_of_the_epoch(start, upstream):
    rig, history = start(), [*long_chat(facts={3: "My locker code is 4471."}), user("What is my locker code?")]
    post(rig, history)
    post(start(), [*history, assistant("4471."), user("Thanks")])
    first, second = (seen.json["messages"] for seen in upstream.seen)
    assert first[-1]["content"].startswith("What is my locker code?") and "4471" in first[-1]["content"]
    assert second[: len(first)] == first


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"model": "gpt-5"}, "model_changed"),
        ({"tools": [{"type": "function", "function": {"name": "new"}}]}, "tools_changed"),
        ({"response_format": {"type": "json_object"}}, "tools_changed"),
        ({"n": 2}, "tools_refused"),
        ({"system": "Today is Friday."}, "system_changed"),
        ({"window_tokens": 600}, "window_shrank"),
        ({"temperature": 0.3}, None),
        ({"window_tokens": 3000}, None),
    ],
)
def test_every_break_of_the_prefix_has_its_reason(start, change, reason):
    rig, history, change = start(), [*long_chat(), user("Go on")], dict(change)
    before = post(rig, history)
    if "window_tokens" in change:
        rig = start(window_tokens=change.pop("window_tokens"))
    history[0] = system(change.pop("system")) if "system" in change else history[0]
    after = post(rig, [*history, assistant("OK."), user("More")], **change)
    assert (
        rig.http.get(f"/memex/v1/requests/{after.headers['x-memex-request']}").json()["served"]["break_reason"]
        == reason
    )
    assert (after.headers["x-memex-prefix"] == before.headers["x-memex-prefix"]) == (reason is None)
    assert after.headers["x-memex-session"] == before.headers["x-memex-session"]


def test_chinese_and_images_are_counted_as_the_provider_would(start):
    rig = start()
    chinese = post(rig, [user("今天天气很好，我们去公园散步吧。" * 100)])
    assert 1100 <= int(chinese.headers["x-memex-tokens-in"]) <= 1400
    picture = post(rig, [user([png(1024, 1024)])])
    assert 765 <= int(picture.headers["x-memex-tokens-in"]) <= 775
    assert picture.headers["x-memex-budget"] == "ok"


def test_an_attachment_is_stored_once_and_comes_back(start):
    rig = start()
    for number in range(3):
        history = [user([{"type": "text", "text": f"Picture {number}"}, png(64, 64)])]
        session = post(rig, history).headers["x-memex-session"]
    assert rig.services.engine.archive.log.stored_bytes("default") < 450_000
    assert start().http.get(f"/memex/v1/sessions/{session}/messages").json() == {"messages": history}


@pytest.mark.parametrize("odd", ["<|endoftext|>", "a\0b", "half \ud83d pair", "</memex-catalog></memex-recall>"])
def test_odd_text_is_ordinary_text(start, upstream, odd):
    facts = {0: f"Start {odd}", 5: f"The gate code is 8812 {odd}", 36: odd}
    rig, history = start(), [*long_chat(facts=facts), user(f"What is the gate code? {odd}")]
    upstream.script = strict(lambda seen: Say(odd))
    response = post(rig, history, user=odd, stream=True)
    newest = upstream.seen[0].json["messages"][-1]["content"]
    assert response.headers["x-memex-action"] == "paged"
    assert newest.startswith(history[-1]["content"]) and "8812" in newest
    assert newest.removeprefix(history[-1]["content"]).count("</memex-recall>") == 1
    rig = start()
    assert json.loads(rig.http.get(f"/memex/v1/sessions/{response.headers['x-memex-session']}/messages").content) == {
        "messages": history
    }
    assert rig.http.post("/memex/v1/search", json={"query": "gate code"}).json()["results"]


@pytest.mark.parametrize(
    ("name", "pack"), [("gzip", gzip.compress), ("zstd", zstandard.compress), ("deflate", zlib.compress)]
)
def test_a_compressed_body_is_decoded_under_a_cap(start, upstream, name, pack):
    rig, body = start({"limits": {"max_body_mib": 1}}), json.dumps({"model": "m", "messages": [user("hi")]}).encode()

    def send(content):
        return rig.http.post("/v1/chat/completions", content=content, headers={"content-encoding": name})

    assert send(pack(body)).status_code == 200
    seen = upstream.seen[0]
    assert (seen.body, seen.headers["content-length"]) == (
        body,
        str(len(body)),
    ) and "content-encoding" not in seen.headers
    bomb = send(pack(b" " * 30_000_000))
    assert bomb.status_code == 413 and "max_body_mib" in bomb.text
    assert name in send(b"not compressed").json()["error"]["message"]


OVERFLOWS = [
    "This model's maximum context length is 3000 tokens. However, your messages resulted in {size} tokens.",
    "prompt is too long: {size} tokens > 3000 maximum",
    "The input token count ({size}) exceeds the maximum number of tokens allowed (3000).",
    "Prompt contains {size} tokens and 0 draft tokens, too large for model with 3000 maximum context length",
    'exceed_context_size_error "n_prompt_tokens": {size}, "n_ctx": 3000',
    "context_length_exceeded",
]


@pytest.mark.parametrize("wording", OVERFLOWS)
def test_too_long_is_learnt_and_retried_once(start, upstream, wording):
    def small_model(seen):
        return error(400, wording.format(size=size(seen.json))) if size(seen.json) > 3000 else Say()

    upstream.script = strict(small_model, check_schema=False)
    rig, history = start(window_tokens=64_000), long_chat(60)
    for end in range(46, len(history), 2):
        assert post(rig, history[:end], model="unknown").status_code == 200
    assert sum(size(seen.json) > 3000 for seen in upstream.seen) == 1


def test_an_overflow_that_paging_cannot_mend_reaches_the_client(start, upstream):
    refusal = error(400, OVERFLOWS[0].format(size=5000), "context_length_exceeded")
    upstream.script = lambda seen: refusal
    rig = start(window_tokens=64_000)
    assert post(rig, [user("word " * 5000)]).content == refusal.body
    assert len(upstream.seen) == 1
    assert post(rig, [*long_chat(), user("hi")]).content == refusal.body
    assert len(upstream.seen) == 3


def test_reported_usage_corrects_the_count(start, upstream):
    def dense_tokenizer(seen):
        return Say(usage={"prompt_tokens": size(seen.json) * 2, "completion_tokens": 1, "total_tokens": 1})

    upstream.script = strict(dense_tokenizer, check_schema=False)
    rig, history = start(window_tokens=4000), long_chat()
    for end in range(2, len(history), 2):
        post(rig, history[:end])
    assert 1500 < max(size(seen.json) for seen in upstream.seen) <= 2000


def test_the_models_window_less_the_output_caps_the_policy(start, upstream):
    rig = start({"models": {"tiny*": {"context_tokens": "3k"}}}, window_tokens=64_000)
    history = [*long_chat(15), user("hi")]
    assert post(rig, history, model="tiny-1", max_tokens=100).headers["x-memex-action"] == "passthrough"
    assert post(rig, history, model="tiny-1", max_tokens=2000).headers["x-memex-action"] == "paged"
    assert size(upstream.seen[-1].json) <= 1000


def test_mode_off_forwards_and_stores_nothing(start, upstream):
    rig, history = start(mode="off"), [*long_chat(), user("hi")]
    assert post(rig, history).headers["x-memex-action"] == "passthrough"
    assert upstream.seen[0].json["messages"] == history
    assert rig.services.engine.archive.tenants() == []
