"""Three tasks with a real coding agent: a skill, a plan, a subagent, a correction, "yes, continue" and a compaction.

Run by `test_clis.py`. From the request that first holds one of these, every view must hold it.
"""

import json
import os
import subprocess
import sys
import time
from itertools import count, pairwise
from pathlib import Path

from tests.dialects import responses_api
from tests.dialects.cli_sandbox import CLAUDE_QUIET, CODEX_QUIET, free_port, memex_run
from tests.dialects.model import Say
from tests.dialects.provider import Provider
from tests.dialects.task import note

TASKS = (
    "Audit the billing notes and list what is overdue.",
    "Now move the invoices to the new tax table.",
    "Last, write the release notes for the tax change.",
)
RULE = "Amounts are whole cents, and a refund is never negative."
SKILL = f"---\nname: ledger\ndescription: How this project counts money.\n---\n\n# Ledger\n\n{RULE}\n"
PLANS = ("Compare the rates of each region", "Backfill the spring quarter")
ERRAND, FINDING = "Find out which region rounds up.", "Only the Azores round up, in rate_table_seven."
CORRECTION = "Stop: leave the March invoices as they are."
SUMMARY = "The audit is done, and the invoices of all other months are moved."
SUMMING_UP = f"<summary>\n{SUMMARY}\n</summary>"
LINES, READS = 130, 9


class Client:
    """A client that stays up, and is spoken to in lines of JSON."""

    def __init__(self, command, project, errors=None):
        self.project, self.thread = project, None
        environment = {**os.environ, **self.environment, "PWD": str(project)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors, "text": True}
        self.process = subprocess.Popen([*command, *self.arguments], cwd=project, env=environment, **pipes)

    def send(self, message):
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def wait(self, is_it):
        return next(event for event in map(json.loads, self.process.stdout) if is_it(event))

    def close(self):
        self.process.stdin.close()
        self.process.wait(60)


class Claude(Client):
    window_tokens, skills = 56_000, ".claude/skills"
    arguments = ("-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose")
    arguments += ("--permission-mode", "default", "--allowedTools", "Read,Skill,Agent,TodoWrite,ToolSearch")
    environment = CLAUDE_QUIET | {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1"}
    environment |= {"CLAUDE_CODE_ENABLE_TASKS": "0", "CLAUDE_CODE_ENABLE_TODO_TOOLS": "1"}

    def __init__(self, command, project, resume=None, errors=None):
        super().__init__([*command, *(("--resume", resume) if resume else ())], project, errors)

    def interject(self, text):
        self.send({"type": "user", "message": {"role": "user", "content": text}})

    def turn(self, text):
        self.interject(text)
        self.thread = self.wait(lambda event: event["type"] == "result")["session_id"]

    def compact(self):
        self.turn("/compact")

    def read(self, name):
        return "Read", {"file_path": str(self.project / name)}

    def skill(self):
        return "Skill", {"skill": "ledger"}

    def plan(self, item):
        return "TodoWrite", {"todos": [{"content": item, "status": "in_progress", "activeForm": "Working"}]}

    def delegate(self):
        return [("Agent", {"description": "Rounding", "prompt": ERRAND, "subagent_type": "general-purpose"})]

    def is_subagent(self, exchange):
        return "x-claude-code-agent-id" in exchange.headers


class Codex(Client):
    window_tokens, skills = 28_000, ".agents/skills"
    arguments, environment = (*CODEX_QUIET, "-c", "tools.update_plan.enabled=true", "app-server"), {}

    def __init__(self, command, project, resume=None):
        super().__init__(command, project)
        self.ids = count(1)
        self.ask("initialize", clientInfo={"name": "test", "version": "1"})
        options = {"model": "mock-model", "sandbox": "read-only", "approvalPolicy": "never"}
        method, options = ("thread/resume", options | {"threadId": resume}) if resume else ("thread/start", options)
        self.thread = self.ask(method, cwd=str(project), **options)["thread"]["id"]

    def ask(self, method, **params):
        self.send({"id": (number := next(self.ids)), "method": method, "params": params})
        answer = self.wait(lambda event: event.get("id") == number)
        assert "result" in answer, answer
        return answer["result"]

    def interject(self, text):
        params = {"threadId": self.thread, "expectedTurnId": self.turn_id, "input": [{"type": "text", "text": text}]}
        self.send({"id": next(self.ids), "method": "turn/steer", "params": params})

    def turn(self, text):
        self.turn_id = self.ask("turn/start", threadId=self.thread, input=[{"type": "text", "text": text}])["turn"][
            "id"
        ]
        self.finish()

    def compact(self):
        self.ask("thread/compact/start", threadId=self.thread)
        self.finish()

    def finish(self):
        self.wait(lambda event: event.get("method") == "turn/completed" and event["params"]["threadId"] == self.thread)

    def read(self, name):
        return "exec_command", {"cmd": f"cat {name}", "login": False}

    def skill(self):
        return self.read(f"{self.skills}/ledger/SKILL.md")

    def plan(self, item):
        return "update_plan", {"plan": [{"step": item, "status": "in_progress"}]}

    def delegate(self):
        def wait(exchange):
            agent = json.loads(exchange.answered("spawn_agent"))["agent_id"]
            return Say("", [("multi_agent_v1.wait_agent", {"targets": [agent]})])

        return [("multi_agent_v1.spawn_agent", {"message": ERRAND}), wait]

    def is_subagent(self, exchange):
        return exchange.headers["thread-id"] != self.thread


def compaction(exchange, summary):
    """Codex leaves compaction to OpenAI, which answers with one sealed item."""
    item = {"type": "compaction", "id": f"cmp_{exchange.number}", "encrypted_content": summary}
    created, *_, completed = responses_api.events(responses_api.reply(exchange, Say()))
    done = {"type": "response.output_item.done", "sequence_number": 1, "output_index": 0, "item": item}
    return 200, iter([created, done, completed | {"response": completed["response"] | {"output": [item]}}]), {}


class Model:
    """Answers the main thread from a list of steps: a call, a last word, or a function of the request."""

    def __init__(self):
        self.client, self.steps, self.seen = None, [], []

    def __call__(self, exchange):
        if self.client.is_subagent(exchange):
            return Say(FINDING)
        if not self.steps or not (exchange.tools or self.steps == [SUMMING_UP]):
            return Say("A title")
        self.seen.append(exchange)
        step = self.steps.pop(0)
        if b'"compaction_trigger"' in exchange.raw:
            return compaction(exchange, step)
        if callable(step):
            return step(exchange)
        return Say(step) if isinstance(step, str) else Say("", [step], "What is next?")


def work(client, model):
    files = count()

    def reads():
        return [client.read(f"{next(files)}.txt") for _ in range(READS)]

    def corrected(_):
        client.interject(CORRECTION)
        time.sleep(1)
        return Say("", [client.read(f"{next(files)}.txt")], "What is next?")

    turns = [
        (TASKS[0], [client.skill(), client.plan(PLANS[0]), *reads(), "Nothing is overdue."]),
        (TASKS[1], [*client.delegate(), client.plan(PLANS[1]), *reads(), corrected, *reads(), "Shall I go on?"]),
        ("yes, continue", [*reads(), "They are moved."]),
        (None, [SUMMING_UP]),
        (TASKS[2], [*reads(), *reads(), "The notes are written."]),
    ]
    for text, model.steps in turns:
        client.turn(text) if text else client.compact()
        assert not model.steps, (text, model.steps)


def check(seen, window_tokens):
    """Returns how often the prefix broke."""
    views = [exchange.text for exchange in seen]
    for text in (*TASKS, RULE, PLANS[1], FINDING, CORRECTION, "yes, continue", SUMMARY):
        holding = [number for number, view in enumerate(views) if text in view]
        assert holding and holding == list(range(holding[0], len(views))), (text, holding, len(views))
    asked = next(number for number, view in enumerate(views) if SUMMARY in view) - 1
    order = next(
        block.text
        for block in reversed(seen[asked].blocks)
        if "compaction_trigger" in block.text or (block.kind == "user" and "summary" in block.text)
    )
    assert not any(block.text.startswith(order[:80]) for later in seen[asked + 1 :] for block in later.blocks)
    assert max(exchange.tokens for exchange in seen) <= window_tokens
    breaks = sum(not new.extends(old) for old, new in pairwise(seen))
    assert 4 <= breaks <= len(seen) / 4 and "<memex-trail>" in views[-1]
    return breaks


def main(name, program):
    kind, port, project = {"claude": Claude, "codex": Codex}[name], free_port(), Path.home() / "project"
    (project / kind.skills / "ledger").mkdir(parents=True)
    (project / kind.skills / "ledger" / "SKILL.md").write_text(SKILL)
    for number in range(7 * READS):
        (project / f"{number}.txt").write_text(note(number, LINES))
    with Provider(model := Model()) as provider:
        model.client = client = kind([*memex_run(provider, port, kind.window_tokens), program], project)
        try:
            work(client, model)
        finally:
            client.close()
            (Path.home() / "requests.jsonl").write_bytes(b"\n".join(exchange.raw for exchange in model.seen))
            assert not provider.refusals, provider.refusals
    print(f"{name}: {len(model.seen)} requests, {check(model.seen, kind.window_tokens)} breaks of the prefix")


if __name__ == "__main__":
    main(*sys.argv[1:])
