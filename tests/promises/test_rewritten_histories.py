"""Clients do not only append. Whatever they do to a history, it is served validly and archived exactly."""

import copy
import json
import random

import pytest

from tests.promises.world import SEEDS
from tests.support.chat import assistant, post, prose, size, step, strict, system, user

WINDOW = 2500


def user_turns(history):
    return [at for at, message in enumerate(history) if message["role"] == "user"]


def rewrite(rng, history, earlier):
    """One of the things that clients do, and its name."""
    history, turn = copy.deepcopy(history), rng.choice(user_turns(history))
    kind = rng.choice(["edit", "edit in place", "clear", "trim", "compact", "respell", "date", "go back"])
    if kind == "edit":
        history[turn:] = [user(prose(rng, 12))]
    elif kind == "edit in place":
        history[turn] = user(prose(rng, 12))
    elif kind == "clear":
        for message in history[: rng.randrange(len(history))]:
            message |= {"content": "[cleared]"} if message["role"] == "tool" else {}
    elif kind == "trim":
        del history[1:turn]
    elif kind == "compact":
        history[1:turn] = [user(f"Summary: {prose(rng, 30)}"), assistant("Understood.")]
    elif kind == "respell":
        text = history[turn]["content"]
        history[turn] = {"content": [{"type": "text", "text": text}] if isinstance(text, str) else text, "role": "user"}
    elif kind == "date":
        history[0] = system(f"Today is day {rng.randrange(999)}.")
    else:
        history = copy.deepcopy(rng.choice(earlier))
    return history, kind


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("headers", [{}, {"x-memex-session": "s", "x-memex-workspace": "w"}], ids=["unnamed", "named"])
def test_any_rewrite_is_served_validly_and_archived_exactly(start, upstream, seed, headers):
    rng, rig, upstream.script = random.Random(seed), start(window_tokens=WINDOW), strict(check_schema=False)
    history = [system(), user("Begin.")]
    earlier, done = [history], []
    for number in range(90):
        if rng.random() < 0.25:
            history, kind = rewrite(rng, history, earlier)
            done.append((number, kind))
        if rng.random() < 0.8:
            talk = [assistant(prose(rng, 60)), user(rng.choice(["Go on.", prose(rng, 40)]))]
            history = history + (step(number, prose(rng, rng.randint(60, 500))) if rng.random() < 0.5 else talk)
        if rng.random() < 0.04:
            rig = start(window_tokens=WINDOW)
        response = post(rig, history, headers)
        earlier.append(history)
        assert (response.status_code, response.headers.get("x-memex-degraded")) == (200, None), done
        view = upstream.seen[-1].json
        assert size(view) <= WINDOW and view["messages"][0] == history[0], done
        assert json.dumps(history[-1]["content"]).strip('[]"') in json.dumps(view["messages"][-1]), done
        if headers and all(message["role"] != "assistant" for message in history):
            continue  # An opening alone may count as a side call, which leaves the named session where it was.
        archived = rig.http.get(f"/memex/v1/sessions/{response.headers['x-memex-session']}/messages").json()
        assert archived["messages"] == history, done
    assert rig.http.get("/memex/v1/verify").json()["problems"] == []
