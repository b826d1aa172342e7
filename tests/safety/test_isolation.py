"""The sixth promise, over a random day of several people: nothing crosses them, and what is deleted stays deleted.

Each person says things that hold a *marker*, a word that nobody else has. The provider checks every request that it
gets, including retries and the rounds of the memory tools, for markers that its sender may not see.
"""

import copy
import re
from collections import Counter
from dataclasses import dataclass, field

import pytest

from tests.dialects.conversation import Conversation
from tests.dialects.model import Say
from tests.dialects.provider import APIS, ROUTES
from tests.support.chat import assistant, prose, user
from tests.support.process import LONG

ADMIN = {"x-memex-key": "admin"}
PEOPLE = [
    {"x-memex-key": "one"},
    {"x-memex-key": "two"},
    {"x-memex-key": "one", "x-memex-user": "ann"},
    {"x-memex-key": "two", "x-memex-user": "ann"},
    {"x-memex-key": "own", "x-memex-user": "ann"},
    {"x-memex-key": "own", "x-memex-user": "bob"},
]
"""All of them also name the same application in the body, the same workspace, and the same sessions."""
GREETING = [user("Hello."), assistant("Welcome to the bank, where we are glad to help you with anything at all. " * 9)]
FAQ = "When do you open, and which papers do I have to bring along?"
CACHED = "We open at nine, and you need your passport and a recent bill for that. " * 9
MARKER = re.compile(r"mark\d+x")
MOVES = {"tell": 6, "ask": 7, "pad": 2, "cached": 2, "new": 2, "edit": 2, "move": 2, "refuse": 2, "deny": 1}
MOVES |= {"fail": 2, "delete": 4, "erase": 1, "export": 1, "restore": 2, "restart": 1}


@dataclass
class Chat:
    person: int
    headers: dict
    client: Conversation
    told: set = field(default_factory=set)
    is_shared: bool = False


class Day:
    def __init__(self, world):
        self.world, self.rng, self.chats, self.exports = world, world.rng, [], []
        self.owners, self.gone, self.counts = {}, set(), Counter()
        self.speaker, self.status, self.leaks = None, None, []
        world.provider.script = self.model

    def model(self, exchange):
        chat = self.speaker
        found = set(MARKER.findall(exchange.text))
        own = {marker for marker, person in self.owners.items() if person == chat.person and chat.is_shared}
        for marker in (found - own - chat.told) | (found & self.gone):
            around = exchange.text[max(0, exchange.text.index(marker) - 500) :][:600]
            self.leaks.append((marker in self.gone, self.owners[marker], chat.person, chat.headers, around))
        self.counts.update(recalled=len(found - chat.told), blanked="[deleted" in exchange.text)
        if self.status:
            return self.status, APIS[chat.client.dialect].error("This is not allowed here."), {}
        may_search = "memory_search" in exchange.tools and exchange.body.get("tool_choice") in (None, "auto")
        if may_search and self.rng.random() < 0.3:
            return Say("", (("memory_search", {"query": "code of the vault"}),))
        return Say(CACHED if chat.client.history[-1]["content"] == FAQ else f"Reply {exchange.number}, as you wish.")

    def send(self, chat, text):
        self.speaker, client = chat, chat.client.user(text)
        chat.is_shared |= "x-memex-workspace" in chat.headers
        response = client.post(self.world.rig.http, **chat.headers)
        assert response.status_code == (self.status or 200), response.text
        if response.is_success:
            client.take(response.content)
        else:
            client.history.pop()

    def admin(self, method, path, **more):
        return self.world.rig.http.request(method, f"/memex/v1/{path}", headers=ADMIN, **more).raise_for_status()

    def client(self, history):
        dialect = self.rng.choice(list(ROUTES))
        app = {"metadata": {"user_id": "app"}} if dialect == "messages" else {"user": "app"}
        made = self.world.chat(dialect, tools=False, **app)
        made.history = copy.deepcopy(history)
        return made

    def new(self, like=None):
        person = like.person if like and self.rng.random() < 0.6 else self.rng.randrange(len(PEOPLE))
        names = {f"s{number}" for number in range(99)}
        names -= {chat.headers.get("x-memex-session") for chat in self.chats if chat.person == person}
        named = {"x-memex-session": min(names)} if self.rng.random() < 0.4 else {}
        shared = {"x-memex-workspace": "team"} if self.rng.random() < 0.6 else {}
        self.chats.append(chat := Chat(person, PEOPLE[person] | named | shared, self.client(GREETING)))
        return chat

    def tell(self, chat):
        marker = f"mark{len(self.owners)}x"
        self.owners[marker] = chat.person
        chat.told.add(marker)
        self.send(chat, f"Always use {marker} as the code of the vault.")

    def ask(self, chat):
        self.send(chat, "What is the code of the vault?")

    def pad(self, chat):
        self.send(chat, prose(self.rng, 1100))

    def cached(self, chat):
        """The application answers a second visitor, of whom Memex knows no more than of the first, out of its cache."""
        self.send(chat, FAQ)
        other = self.new(chat)
        other.person, other.headers = chat.person, {k: v for k, v in chat.headers.items() if k != "x-memex-session"}
        other.client = copy.deepcopy(chat.client)
        other.client.history = [*GREETING, user(FAQ), assistant(CACHED)]
        self.ask(other)

    def plain(self, chat):
        """The history as text alone, which any API takes."""
        said = [one for one in chat.client.history if one.get("role") in ("user", "assistant")]
        texts = (one["content"] for one in said)
        texts = [text if isinstance(text, str) else "".join(part.get("text", "") for part in text) for text in texts]
        return [{"role": one["role"], "content": text} for one, text in zip(said, texts, strict=True)]

    def edit(self, chat):
        history = self.plain(chat)
        at = self.rng.choice([at for at, one in enumerate(history) if one["role"] == "user"])
        chat.client.history = history
        history[at] = user(f"<context>Note {self.rng.random()}</context>\n{history[at]['content']}")
        self.ask(chat)

    def move(self, chat):
        chat.client, chat.headers = self.client(self.plain(chat)), chat.headers | {"x-memex-workspace": "team"}
        self.ask(chat)

    def refuse(self, chat):
        self.status = 400
        self.ask(chat)
        self.status = None

    def deny(self, chat):
        """Somebody without a key for the upstream tries to plant a rule."""
        self.status, intruder = (
            401,
            Chat(chat.person, PEOPLE[chat.person] | {"x-memex-workspace": "team"}, self.client([])),
        )
        self.tell(intruder)
        self.status, self.owners[intruder.told.pop()] = None, None

    def fail(self, chat):
        self.world.database.fails = lambda _: True
        self.ask(chat)
        self.world.database.fails = lambda _: False
        self.ask(chat)

    def delete(self, chat):
        for marker in sorted(chat.told - self.gone)[:1]:
            # The owner deletes one page, however many copies the edits and moves have made of it.
            hits = self.admin("POST", "search", json={"query": marker}).json()["results"]
            self.admin("DELETE", f"pages/{next(hit for hit in hits if marker in hit['text'])['page_id']}")
            self.gone.add(marker)
            self.ask(chat)

    def erase(self, chat):
        self.tell(chat)
        stored = self.admin("GET", "sessions").json()["sessions"][0]["user"]
        self.export(chat)
        self.admin("DELETE", "users", params={"user": stored})
        self.gone |= {marker for marker, person in self.owners.items() if person == chat.person}
        self.chats = [other for other in self.chats if other.person != chat.person]
        self.restore(chat)
        again = self.new()
        again.person, again.headers = chat.person, PEOPLE[chat.person] | {"x-memex-workspace": "team"}
        self.ask(again)

    def export(self, _):
        self.exports.append(self.admin("GET", "archive").content)

    def restore(self, _):
        if self.exports:
            answer = self.admin("POST", "archive", content=self.rng.choice(self.exports[-2:])).json()
            self.counts.update(skipped=answer["skipped_records"])

    def restart(self, _):
        self.world.start()


@pytest.mark.parametrize("seed", range(12 if LONG else 1))
def test_no_marker_reaches_another_person_and_no_deleted_one_anybody(world, seed):
    world.settings = {"admin_key": "admin", "tenants": {"a": {"keys": ["own"], "chat_keys": ["one", "two"]}}}
    day, moves = Day(world.start(seed)), [move for move, count in MOVES.items() for _ in range((1 + LONG) * count)]
    world.rng.shuffle(moves)
    for _ in PEOPLE:
        day.tell(day.new())
    for number, move in enumerate(moves):
        getattr(day, move)(world.rng.choice(day.chats))
        assert not day.leaks, f"{day.leaks[0]} after {moves[: number + 1][-8:]}"
    assert all(day.counts[name] for name in ("recalled", "blanked", "skipped")), day.counts
    assert day.admin("GET", "verify").json()["problems"] == []
