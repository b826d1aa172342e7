"""The manual is run. `bash` and `python` blocks must succeed, `yaml` must load, and `sh` must name real commands.

A page's `python` blocks are one program, so a later one may use what an earlier one has made. The SDKs in them reach a
scripted provider.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from memex.cli.app import app
from memex.config.loader import load_config
from memex.config.schema import Config
from tests.dialects.provider import Provider
from tests.support.process import environment

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def blocks(*languages):
    return [
        pytest.param(found[1], found[2], id=f"{path.name}:{text.count(chr(10), 0, found.start()) + 1}")
        for path, text in PAGES.items()
        for found in FENCE.finditer(text)
        if found[1] in languages
    ]


def programs():
    found = {path: [block[2] for block in FENCE.finditer(text) if block[1] == "python"] for path, text in PAGES.items()}
    return [pytest.param("python", "\n".join(codes), id=path.name) for path, codes in found.items() if codes]


@pytest.mark.parametrize(("language", "code"), [*blocks("bash"), *programs()])
def test_an_example_runs(tmp_path, language, code):
    env = environment(MEMEX_DATA_DIR=str(tmp_path / "data"), HF_HUB_OFFLINE="1")
    env["PATH"] = f"{Path(sys.executable).parent}:{env['PATH']}"
    command = ["bash", "-euo", "pipefail", "-c"] if language == "bash" else [sys.executable, "-c"]
    with Provider() as provider:
        if language == "python":
            env = {name: value for name, value in env.items() if not name.startswith(("OPENAI_", "ANTHROPIC_"))}
            env |= {"OPENAI_BASE_URL": provider.url, "ANTHROPIC_BASE_URL": provider.url.removesuffix("/v1")}
            env |= {"OPENAI_API_KEY": "dummy", "ANTHROPIC_API_KEY": "dummy"}
        done = subprocess.run([*command, code], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and not provider.refusals, done.stdout + done.stderr


@pytest.mark.parametrize(("language", "code"), blocks("yaml"))
def test_a_configuration_loads(tmp_path, monkeypatch, language, code):
    for name in re.findall(r"\$\{(\w+)", code):
        monkeypatch.setenv(name, f"postgresql://db/{name}" if "DATABASE" in name else name)
    (tmp_path / "memex.yaml").write_text(code)
    assert load_config(tmp_path / "memex.yaml").tenants


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_every_command_and_flag_exists(path):
    text = PAGES[path].replace("\\\n", " ")
    shell = "\n".join(found[2] for found in FENCE.finditer(text) if found[1] in ("sh", "bash"))
    lines = [*re.findall(r"(?:^|&& |\$\()memex ([^\n|)]+)", shell, re.MULTILINE), *re.findall(r"`memex ([^`]+)`", text)]
    for line in lines:
        command, words = typer.main.get_command(app), shlex.split(line.partition(" -- ")[0], comments=True)
        while words and hasattr(command, "commands") and re.fullmatch(r"[a-z][a-z-]+", words[0]):
            assert words[0] in command.commands, line
            command = command.commands[words.pop(0)]
        known = {"--help", *(flag for param in command.params for flag in (*param.opts, *param.secondary_opts))}
        assert {word.partition("=")[0] for word in words if re.match(r"--\w", word)} <= known, line


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_every_link_leads_somewhere(path):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", FENCE.sub("", PAGES[path])):
        linked = (path.parent / target).resolve() if target else path
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], anchor


def test_every_configuration_key_is_documented():
    schema, manual = Config.model_json_schema(), "\n".join(PAGES.values())
    keys = {key for section in (schema, *schema["$defs"].values()) for key in section.get("properties", ())}
    assert {key for key in keys if not re.search(rf"[`.]{key}[`:.]|\b{key}:", manual)} == set()
