"""The body of a test of `examples/`: a provider, a real LiteLLM gateway and the example, in one namespace."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from tests.dialects.cli_sandbox import free_port
from tests.dialects.model import Say
from tests.dialects.provider import Provider
from tests.dialects.task import note
from tests.support.process import eventually

EXAMPLE = Path(__file__).parents[2] / "examples" / "litellm_gateway.py"
QUESTION = "Which port did note 0 give?"


def script(exchange):
    if QUESTION not in exchange.text:
        return Say("Noted.")
    if exchange.answered("memory_search") is None:
        return Say(calls=(("memory_search", {"query": "staging port"}),))
    return Say("Port 48213." if "48213" in exchange.text else "Lost.")


def main(_, program):
    port, home = free_port(), Path.home()
    url = f"http://127.0.0.1:{port}"

    def is_up():
        assert gateway.poll() is None
        with socket.socket() as sock:
            return sock.connect_ex(("127.0.0.1", port)) == 0

    def chat(lines):
        own = {"LITELLM_URL": url, "LITELLM_KEY": "sk-gateway", "HF_HUB_OFFLINE": "1"}
        options = {"cwd": home, "env": os.environ | own, "capture_output": True, "text": True}
        return subprocess.run([sys.executable, EXAMPLE], input="\n".join(lines), **options)

    with Provider(script) as provider:
        route = {"model": "openai/gpt-5", "api_base": provider.url, "api_key": "providers-key"}
        models = [{"model_name": "team-chat", "litellm_params": route}]
        (home / "litellm.yaml").write_text(json.dumps({"model_list": models, "litellm_settings": {"telemetry": False}}))
        own = {"LITELLM_MASTER_KEY": "sk-gateway", "LITELLM_MODE": "PRODUCTION", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        command = [program, "--config", "litellm.yaml", "--host", "127.0.0.1", "--port", str(port)]
        gateway = subprocess.Popen(command, cwd=home, env=os.environ | own, stdout=subprocess.DEVNULL)
        try:
            eventually(is_up, 240)
            notes = [note(number).replace("\n", " ") for number in (1, 2, 3, 0, *range(4, 25))]
            done = chat([*notes, QUESTION])
        finally:
            gateway.kill()
            gateway.wait()
    assert done.stdout.splitlines() == ["Noted."] * 25 + ["Port 48213."], done.stdout + done.stderr
    assert not provider.refusals and max(seen.tokens for seen in provider.exchanges) <= 8000
    assert {seen.headers["authorization"] for seen in provider.exchanges} == {"Bearer providers-key"}


if __name__ == "__main__":
    main(*sys.argv[1:])
