"""`memex setup`, `doctor` and `--undo` in a scratch home. A script stands in for the service manager's command."""

import json
import os
import plistlib
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest
from typer.testing import CliRunner

from memex.cli.app import app
from memex.cli.service import MANAGERS
from memex.clients.base import Invocation
from memex.errors import MemexError

# Like `systemctl --user`, it runs the unit's own command line. It notes each call.
SYSTEMCTL = r"""#!/bin/sh
echo "$*" >> "$HOME/../calls"
case $2 in
  start|restart) [ -e "$HOME/../broken" ] && { echo "Job failed" >&2; exit 1; }
    [ -e "$HOME/../pid" ] && exit 0
    eval "$(sed -n 's/^ExecStart=//p' "$HOME/.config/systemd/user/memex.service") > /dev/null 2>&1 &"
    echo $! > "$HOME/../pid";;
  disable) kill "$(cat "$HOME/../pid")"; rm "$HOME/../pid";;
  is-active) [ -e "$HOME/../pid" ];;
esac
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    (home := tmp_path / "my home").mkdir()
    (script := tmp_path / "bin/systemctl").parent.mkdir()
    script.write_text(SYSTEMCTL)
    script.chmod(0o755)
    script.with_name("launchctl").symlink_to(shutil.which("false"))
    for name in set(os.environ) - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in {"HOME": home, "PATH": f"{script.parent}:/usr/bin:/bin", "HF_HUB_OFFLINE": 1}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(home)
    yield home
    with suppress(OSError):
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)


def memex(*arguments, status=0, answer=""):
    result = CliRunner().invoke(app, [*map(str, arguments)], input=answer)
    assert isinstance(result.exception, MemexError | SystemExit | None), result.exc_info
    said = result.output + (str(result.exception) if isinstance(result.exception, MemexError) else "")
    assert result.exit_code == status, said
    return said


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def files(home):
    return {path: path.read_bytes() for path in home.rglob("*") if path.is_file() and "share" not in path.parts}


def test_clients_are_set_up_checked_and_restored(home, provider, other_provider, port, monkeypatch):
    claude = write(home / ".claude/settings.json", '{"env": {"ANTHROPIC_AUTH_TOKEN": "sk-secret"}}')
    codex = write(home / ".codex/config.toml", f'openai_base_url = "{other_provider.url}"  # Ours\n')
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url.removesuffix("/v1"))
    before = files(home)
    assert "goes around Memex" in memex("doctor", "claude", status=1)

    shown = memex("setup", "claude", "codex", "--port", port, answer="n\n", status=1)
    assert f"+ env.ANTHROPIC_BASE_URL = http://127.0.0.1:{port}/via/" in shown and provider.url in shown
    assert "Nothing was changed" in shown and "sk-secret" not in shown and files(home) == before
    memex("setup", "claude", "codex", "--port", port, answer="y\n")
    after = claude.read_text(), codex.read_text()
    memex("setup", "codex", "--shadow", "--window", "30k", "--yes")
    assert "mode = shadow\n    Policy: window_tokens = auto" in memex("setup", "--window", "auto", "--yes")
    assert (claude.read_text(), codex.read_text()) == after
    assert "--user enable memex.service" in (home.parent / "calls").read_text()

    body = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hi"}]}
    urls = json.loads(after[0])["env"]["ANTHROPIC_BASE_URL"] + "/v1/messages", shlex.split(after[1])[2] + "/responses"
    with httpx.Client(trust_env=False, timeout=120) as http:
        assert http.post(urls[0], json=body).headers["x-memex-action"] == "passthrough"
        assert http.post(urls[1], json={"model": "m", "input": "Hi"}).headers["x-memex-action"] == "shadow"
    assert [len(each.exchanges) for each in (provider, other_provider)] == [1, 1]
    assert memex("doctor").count("which answers") == 2

    write(home / "work/.claude/settings.json", '{"env": {"ANTHROPIC_BASE_URL": "https://elsewhere.example.com"}}')
    monkeypatch.chdir(home / "work")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "https://other.example.com")
    monkeypatch.setenv("HTTP_PROXY", "http://proxy.example.com")
    other_provider.__exit__()
    told = memex("doctor", status=1)
    for finding in ("work/.claude/settings.json sets", "outranks the variable", "NO_PROXY=", "could not be reached"):
        assert finding in told
    monkeypatch.chdir(home)
    shutil.rmtree(home / "work")

    write(claude, "{" + after[0])
    assert "settings.json is not valid JSON" in memex("setup", "--undo", "--yes", status=1)
    assert (claude.read_text(), codex.read_text()) == ("{" + after[0], after[1])
    write(claude, after[0].replace("{", '{"model": "m", ', 1))
    assert "changed after the set-up, so it is not overwritten" in memex("setup", "--undo", "claude", "--yes")
    assert json.loads(claude.read_text()) == {"model": "m", **json.loads(before[claude])}
    assert (home.parent / "pid").exists()
    memex("setup", "--undo", "--yes")
    assert files(home) == before | {claude: claude.read_bytes()} and not (home.parent / "pid").exists()
    assert "nothing to undo" in memex("setup", "--undo")


def test_files_that_did_not_exist_go_again(home, port, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    shown = memex("setup", "claude", "codex", "opencode", "pi", "--no-service", "--port", port, "--yes")
    assert "memex serve --port" in shown and len(files(home)) == 5
    assert "No server is running" in memex("doctor", status=1)
    memex("setup", "--undo", "--yes")
    assert not files(home) and not (home / ".pi").exists()


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        (".claude/settings.json", '{"env": {},}', "is not valid JSON"),
        (".claude/settings.json", '{"env": []}', "env must hold keys and values"),
        (".claude/settings.json", '{"env": {"HTTPS_PROXY": "http://proxy.example.com"}}', "NO_PROXY="),
        (".claude/settings.json", '{"env": {"ANTHROPIC_BASE_URL": "http://localhost:PORT"}}', "provider is unknown"),
        (".config/systemd/user/memex.service", "[Service]\nExecStart=/bin/true", "is not Memex's"),
        ("../broken", "", "Job failed"),
    ],
)
def test_a_set_up_that_cannot_work_changes_nothing(home, port, name, text, cause):
    write(home / name, text.replace("PORT", str(port)))
    before = files(home)
    assert cause in memex("setup", "codex", "claude", "--port", port, "--yes", status=1)
    assert files(home) == before and not list(home.rglob("links/*.json"))


def test_launchd_is_told_of_its_agent_and_an_edited_one_is_not_deleted(home):
    script = home.parent / "bin/launchctl"
    script.unlink()
    write(script, '#!/bin/sh\necho "$1" >> "$HOME/../calls"\n[ "$1" != print ]').chmod(0o755)
    agent = MANAGERS["launchd"](home / "data", 9, None, Invocation(os.environ))
    agent.start()
    write(agent.file, edited := agent.file.read_text() + "\n")
    agent.start()
    assert "was edited" in agent.stop() and agent.file.read_text() == edited
    calls = [call for call in (home.parent / "calls").read_text().split() if call != "print"]
    assert calls == ["bootout", *["enable", "bootstrap"] * 2, "bootout", "disable"]


def test_a_client_with_another_api_is_told_so(home):
    assert "Google's own API" in memex("setup", "gemini", status=1)


def test_service_files_are_valid_whatever_the_paths_hold(tmp_path):
    odd, where = tmp_path / 'a "b" 100%s $HOME', Invocation({"HOME": str(tmp_path), "SSL_CERT_FILE": "/a b.pem"})
    agent = plistlib.loads(MANAGERS["launchd"](odd, 9, None, where).text().encode())
    assert agent["ProgramArguments"][0] == sys.executable and str(odd) in agent["ProgramArguments"]
    assert agent["KeepAlive"] and agent["EnvironmentVariables"] == {"SSL_CERT_FILE": "/a b.pem"}
    unit = write(tmp_path / "memex.service", MANAGERS["systemd"](odd, 9, None, where).text())
    assert r'/a \"b\" 100%%s $$HOME"' in unit.read_text()
    if program := shutil.which("systemd-analyze"):
        checked = subprocess.run([program, "verify", unit], capture_output=True, text=True)
        assert "memex.service" not in checked.stderr
