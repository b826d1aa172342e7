"""Several rounds of the upstream become one well-formed reply, in every dialect."""

import json
import random

import pytest

from memex.dialects import DIALECTS, sse
from memex.dialects.base import Answer
from memex.policies.messages import reply_key
from tests.dialects.conversation import Conversation
from tests.dialects.model import Block, Exchange, Say
from tests.dialects.provider import APIS, frame, unframe

SEARCH, READ = ("memory_search", {"query": "the port"}), ("read", {"path": "a.txt"})
HIDDEN = frozenset({"memory_search", "memory_open"})
every_dialect = pytest.mark.parametrize("name", list(APIS))


class Play:
    """Feeds a relay, and keeps what the client would get."""

    def __init__(self, name, stream, hidden=HIDDEN, **fields):
        self.client = Conversation(name, stream=stream, **fields).user("Hello")
        self.dialect, self.api = DIALECTS[name], APIS[name]
        self.relay = self.dialect.relay(self.dialect.parse(self.client.raw), hidden)
        self.sent, self.got, self.rounds = b"", b"", []

    def events(self, say):
        return [frame(event) for event in self.api.events(self.reply(say))]

    def reply(self, say):
        number = len(self.rounds) + 1
        body = self.client.body
        body["tools"] = [*body["tools"], {**body["tools"][0], "name": "memory_search"}]
        prompt = [Block("user", "word " * 100 * number)]
        return self.api.reply(Exchange(number, "", {}, json.dumps(body).encode(), prompt), say)

    def feed(self, raw):
        self.sent += raw
        now = b"".join(map(self.relay.feed, sse.Splitter().feed(raw)))
        self.got += now
        return now

    def run(self, *says):
        for say in says:
            if self.client.stream:
                self.feed(b"".join(self.events(say)))
            else:
                self.sent = json.dumps(self.reply(say)).encode()
                self.relay.feed_body(self.sent)
            self.rounds.append(self.relay.end_round())
        self.got += self.relay.finish()
        self.client.take(self.got)
        return self


@every_dialect
@pytest.mark.parametrize("stream", [False, True])
def test_with_nothing_to_hide_every_byte_passes(name, stream):
    play = Play(name, stream, frozenset()).run(Say("Here é 中.", (SEARCH, READ), "Hm."))
    assert play.got == play.sent
    assert play.rounds[0].complete and not play.rounds[0].hidden


@every_dialect
@pytest.mark.parametrize("seed", range(40))
def test_any_rounds_make_one_reply_without_our_calls(name, seed):
    rng = random.Random(seed)

    def say(calls, must_speak=False):
        text = f"Words number {rng.random()} go here. " if must_speak or rng.random() < 0.5 else ""
        return Say(text, tuple(rng.sample(calls, len(calls))), rng.choice([None, "", "I should look this up first."]))

    says = [say([SEARCH] * rng.randint(1, 2)) for _ in range(rng.randint(0, 2))]
    says.append(rng.choice([say([], must_speak=True), say([READ]), say([READ, SEARCH, READ])]))
    play = Play(name, stream=seed % 2 == 0).run(*says)
    client, read = play.client, play.dialect.read
    assert b"memory_search" not in play.got
    assert client.text == "".join(say.text for say in says)
    assert [call[1:] for call in client.calls] == [call for call in says[-1].calls if call == READ]
    for said, done in zip(says, play.rounds, strict=True):
        assert [json.loads(call.arguments) for call in done.hidden] == [SEARCH[1]] * said.calls.count(SEARCH)
        assert done.client_calls == (READ in said.calls) and done.complete and not done.failed
        assert sum(len(read(raw).calls) for raw in done.messages) == len(said.calls)
    echoed = [read(json.dumps(message).encode()) for message in client.history[1:]]
    assert reply_key(echoed) == reply_key([read(raw) for raw in play.relay.echo()])
    assert [message.content_hash for message in echoed] == [read(raw).content_hash for raw in play.relay.echo()]


@every_dialect
@pytest.mark.parametrize("stream", [False, True])
def test_usage_is_the_last_rounds_with_the_sum_beside_it(name, stream):
    play = Play(name, stream).run(Say("", (SEARCH,)), Say("Done."))
    key = "prompt_tokens" if name == "chat" else "input_tokens"
    first, last = (done.usage.prompt_tokens for done in play.rounds)
    usage = play.client.reply["usage"]
    assert first < last == usage[key]
    assert usage["memex_total"][key] == first + last


@every_dialect
def test_words_are_never_held_back(name):
    play = Play(name, stream=True)
    for say in (Say("Let me look that up for you.", (SEARCH,), "A thought in pieces."), Say("It is 8080, I see.")):
        for raw in play.events(say):
            [event], now = unframe(raw), play.feed(raw)
            delta = event["choices"][0]["delta"] if event.get("choices") else event.get("delta", {})
            if isinstance(delta, str) and "text" in event["type"]:
                assert unframe(now)[-1]["delta"] == delta
            elif isinstance(delta, dict) and (
                words := delta.get("content") or delta.get("text") or delta.get("thinking")
            ):
                assert words.encode() in now
        play.rounds.append(play.relay.end_round())
    assert b"It is 8080" in play.got


@every_dialect
def test_a_cut_stream_is_not_complete(name):
    play = Play(name, stream=True)
    events = play.events(Say("Half of this will do for now, I think."))
    play.feed(b"".join(events[:4]))
    assert play.relay.feed(sse.Event(events[4][:30], data=events[4][6:30])) == b""
    assert not play.relay.end_round().complete
    assert unframe(play.relay.fail("It broke."))[0]["error"]["message"] == "It broke."


@every_dialect
@pytest.mark.parametrize("body", [b"<html>", b"[]", b"{}", b'{"content":7,"output":7,"choices":7,"usage":7}'])
def test_a_reply_that_is_not_understood_is_relayed(name, body):
    relay = Play(name, stream=False).relay
    relay.feed_body(body)
    assert relay.end_round().failed
    assert relay.finish() == body


@every_dialect
def test_unknown_events_and_comments_pass(name):
    play = Play(name, stream=True)
    for raw in (b": keep-alive\n\n", b'event: novel\ndata: {"type":"novel","x":1}\n\n'):
        assert play.feed(raw) == raw


def test_reasoning_without_words_leaves_with_the_call_that_it_led_to():
    play = Play("responses", stream=True).run(Say("", (SEARCH,), ""), Say("Done.", (), ""))
    assert [item["id"] for item in play.client.reply["output"]] == ["rs_2", "msg_2_led"]


@pytest.mark.parametrize("dropped", [None, "status", "encrypted_content"])
def test_streamed_reasoning_that_led_to_our_call_never_goes_upstream_again(dropped):
    play = Play("responses", stream=True).run(Say("", (SEARCH,), "Shown."), Say("Done."))
    play.client.history[1].pop(dropped, None)
    forwarded = json.loads(play.dialect.parse(play.client.user("More").raw).body)
    assert [block.kind for block in play.api.read(forwarded, {})[2:]] == ["user", "assistant", "user"]


def test_codex_is_left_no_reasoning_that_the_provider_would_refuse_without_memex():
    play = Play("responses", stream=True, client_metadata={"x-codex-installation-id": "1"})
    for say in (Say("", (SEARCH,), "Shown."), Say("Done.", (), "Kept.")):
        play.feed(b"".join(play.events(say)))
        play.rounds.append(play.relay.end_round())
    events = unframe(play.got + play.relay.finish())
    kept = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert b"Shown." in play.got and kept == events[-1]["response"]["output"]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    play.client.history += kept
    assert [block.text for block in play.api.read(play.client.body, {})[3:]] == ["Kept.", "Done."]


def test_reasoning_that_cannot_be_sent_back_is_left_out_of_the_next_round():
    play = Play("responses", stream=False, include=[]).run(Say("Wait.", (SEARCH,), "Hm."), Say("Done."))
    items = [*play.rounds[0].messages, *play.dialect.results([Answer(play.rounds[0].hidden[0], "Found.")])]
    play.client.history[1:] = map(json.loads, items)
    forwarded = json.loads(play.dialect.parse(play.client.raw).body)
    assert [block.kind for block in play.api.read(forwarded, {})[3:]] == ["assistant", "call", "result"]


def test_a_failure_in_a_later_round_keeps_the_streams_id_and_numbering():
    play = Play("responses", stream=True)
    play.feed(b"".join(play.events(Say("One moment.", (SEARCH,)))))
    play.relay.end_round()
    stream = unframe(play.got + play.relay.fail("It broke."))
    assert [event["sequence_number"] for event in stream] == list(range(len(stream)))
    assert (stream[-1]["type"], stream[-1]["response"]["id"]) == ("response.failed", "resp_1")


def test_server_tools_and_citations_survive_in_a_messages_round():
    play = Play("messages", stream=True)
    search = {"type": "server_tool_use", "id": "srv_1", "name": "memory_search", "input": {}}
    citation = {"type": "web_search_result_location", "url": "https://example.com"}
    for index, (block, delta) in enumerate(
        [
            (search, {"type": "input_json_delta", "partial_json": '{"query":"x"}'}),
            ({"type": "text", "text": "So."}, {"type": "citations_delta", "citation": citation}),
        ]
    ):
        play.feed(frame({"type": "content_block_start", "index": index, "content_block": block}))
        play.feed(frame({"type": "content_block_delta", "index": index, "delta": delta}))
    done = play.relay.end_round()
    assert play.got == play.sent and not done.hidden
    assert json.loads(done.messages[0])["content"] == [
        {**search, "input": {"query": "x"}},
        {"type": "text", "text": "So.", "citations": [citation]},
    ]
