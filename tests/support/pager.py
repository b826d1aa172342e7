"""Histories put through the pager with no socket and no archive."""

import itertools
import json
import re
from dataclasses import dataclass, replace

from memex.config.model_specs import ModelSpec
from memex.config.schema import Policy
from memex.policies import code, tokens
from memex.policies.budget import Budget
from memex.policies.context import Context
from memex.policies.decide import Lookups, decide
from memex.policies.materializer import Note, layout
from memex.policies.messages import Entry, Message, Result, ToolCall
from memex.policies.pages import paginate
from memex.policies.transcript import steps
from memex.policies.views import History, Setup, View

SETUP = Setup("model", "", "", "active")
_ids = itertools.count()


def user(text, **more):
    return [Message("user", text, **more)]


def reply(text):
    return [Message("assistant", text)]


def call(name, arguments, result, failed=None, words="", beside=""):
    key, given = f"c{next(_ids)}", arguments if isinstance(arguments, str) else json.dumps(arguments)
    asked = Message("assistant", words, (ToolCall(key, name, given),))
    return [asked, Message("tool", beside, results=(Result(key, result, failed),))]


def read(path, text):
    return call("Read", {"file_path": path}, "".join(f"{n:6}\t{line}\n" for n, line in enumerate(text.splitlines(), 1)))


def edit(path, old, new, result="The file x has been updated successfully.", failed=None, **more):
    return call("Edit", {"file_path": path, "old_string": old, "new_string": new, **more}, result, failed)


def bash(command, output="", failed=None):
    return call("Bash", {"command": command}, output, failed)


def source(name, functions=8):
    return "\n".join(
        f"def {name}_part_{n}(rows, limit):\n    return sorted(rows, key=weight_of_{name})[: limit + {n}]\n"
        for n in range(functions)
    )


def searches(count):
    """Steps that change nothing, of about 500 tokens each."""
    return [m for n in range(count) for m in call("Grep", {"pattern": f"x{n}"}, f"hit {n} in the haystack\n" * 70)]


def history_of(messages):
    entries = [Entry(f"{at:012x}", at, 0.0, tokens.count_message(m), m) for at, m in enumerate(messages)]
    return History(entries, paginate(entries), intact=True)


def steps_of(messages):
    pages = history_of(messages).pages
    return steps.steps(pages, steps.text_results(pages))


def budget_of(window=6000, preamble=0, spec=None, capacity=900_000, tools=(), **policy):
    policy = Policy(window_tokens=window, **policy)
    fields = {"by_price": window is None, "capacity_tokens": capacity}
    return Budget(policy, spec or ModelSpec(), window or capacity, 1.0, preamble, tools, 200, **fields)


@dataclass
class Seen:
    """What the model gets for one request."""

    history: History
    view: View

    @property
    def messages(self):
        found = []
        for item in layout(self.history, self.view):
            if isinstance(item, Note):
                found.append(Message(item.role, item.text))
            else:
                found.append(item.message if isinstance(item, Entry) else item[1].apply(item[0].message))
        return found

    @property
    def text(self):
        return "\n".join(map(code.readable, self.messages))

    def blocks(self, kind):
        return "\n".join(re.findall(f"<memex-{kind}>(.*?)</memex-{kind}>", self.text, re.DOTALL))


def requests(history):
    """The history as it stood at each request."""
    for count, page in enumerate(history.pages, 1):
        following = history.pages[count].entries[0].message.role if count < len(history.pages) else "assistant"
        if page.role != "assistant" and following == "assistant":
            yield replace(history, entries=history.entries[: page.end], pages=history.pages[:count])


def views(messages, budget=None):
    budget, view = budget or budget_of(), None
    for history in requests(history_of(messages)):
        view = decide(Context(history, SETUP, budget, view), Lookups()).view
        yield Seen(history, view)


def last_view(messages, budget=None):
    """The view of the whole history, arriving at once."""
    history = history_of(messages)
    seen = Seen(history, decide(Context(history, SETUP, budget or budget_of()), Lookups()).view)
    assert seen.view.epoch.cut
    return seen
