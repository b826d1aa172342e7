"""Uses a program in place of an API endpoint, such as a coding client that runs on its owner's subscription."""

import json
import shlex
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx

from memex.dialects import wire
from memex.errors import BadInput, UpstreamError

_TIMEOUT_S = 900
_LEAD = "Here is a conversation. Write the assistant's next message and nothing else. Use no tools and read no files."


class Command(httpx.BaseTransport):
    """A transport that runs the program once per request, in an empty folder.

    The conversation is the program's standard input, and its standard output is the answer.
    """

    def __init__(self, line: str) -> None:
        try:
            name, *arguments = shlex.split(line)
        except ValueError:
            raise BadInput(
                f"--command takes a program and its arguments, such as 'codex exec', not {line!r}."
            ) from None
        if (program := shutil.which(name)) is None:
            raise BadInput(f"--command: there is no program {name!r}.")
        self._name, self._arguments = name, [str(Path(program).absolute()), *arguments]

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        turns = (
            f"<{one['role']}>\n{wire.text(one['content'])}\n</{one['role']}>"
            for one in json.loads(request.read())["messages"]
        )
        prompt = "\n\n".join((_LEAD, *turns))
        try:
            with TemporaryDirectory(prefix="memex-") as folder:
                done = subprocess.run(
                    self._arguments,
                    input=prompt,
                    capture_output=True,
                    encoding="utf-8",
                    errors="replace",
                    cwd=folder,
                    timeout=_TIMEOUT_S,
                )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise UpstreamError(f"{self._name} gave no answer: {error}") from None
        if done.returncode:
            raise UpstreamError(f"{self._name} ended with status {done.returncode}: {done.stderr.strip()[-400:]}")
        choice = {"index": 0, "message": {"role": "assistant", "content": done.stdout.strip()}, "finish_reason": "stop"}
        return httpx.Response(200, json={"choices": [choice]})
