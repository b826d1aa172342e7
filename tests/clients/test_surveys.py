"""Each client's settings are read as the client reads them, and overridden in a way that it obeys."""

import json
import tomllib
from pathlib import Path

import pytest

from memex import clients
from memex.clients import linking
from memex.clients.base import Invocation, Launch
from memex.config import links
from memex.config.links import Link
from memex.config.loader import build_config
from memex.errors import BadInput

A, B, C = (f"https://{name}.example.com" for name in "abc")
MEMEX = "http://127.0.0.1:8787"


def env(url):
    return json.dumps({"env": {"ANTHROPIC_BASE_URL": url}})


def provider(name, url):
    return json.dumps({"provider": {name: {"options": {"baseURL": url}}}})


@pytest.fixture
def look(tmp_path):
    """Writes files into a scratch home, and returns a command's client with its surroundings."""

    def look(command, files=(), **variables):
        (tmp_path / "project/.git").mkdir(parents=True, exist_ok=True)
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text.replace("PROJECT", str(tmp_path / "project")))
        client, own = clients.of_command(command)
        environment = {"HOME": str(tmp_path), **variables}
        return client, Invocation(environment, tmp_path / "project", command[own:], root=tmp_path)

    return look


@pytest.fixture
def places(look, tmp_path):
    """Where a command's requests would be sent on to, and what would go around Memex."""

    def places(command, files=(), **variables):
        client, where = look(command, files, **variables)
        survey = client.survey(where)
        found, names = linking.providers(survey, tmp_path / "data", 8787)
        urls = [found[names[each.key]].url for each in survey.endpoints if each.is_chosen and names[each.key] in found]
        return [*dict.fromkeys(urls)], " ".join(survey.bypasses)

    return places


TRUSTED = {".claude.json": '{"projects": {"PROJECT": {"hasTrustDialogAccepted": true}}}'}
USER, PROJECT = {".claude/settings.json": env(B)}, {"project/.claude/settings.json": env(C)}
FIRM = {".codex/config.toml": f'model_provider = "firm"\n[model_providers.firm]\nbase_url = "{A}/v2"'}
PROFILE = {".codex/home.config.toml": f'model_providers.firm.base_url = "{B}"'}
OPENCODE = {".config/opencode/opencode.jsonc": f"// Ours\n{provider('openai', A + '/{env:PART}')}"}
PI = {".pi/agent/models.json": json.dumps({"providers": {"anthropic": {"baseUrl": A}}})}


@pytest.mark.parametrize(
    ("command", "files", "variables", "expected"),
    [
        (["claude"], {}, {}, ["https://api.anthropic.com/v1"]),
        (["claude"], {}, {"ANTHROPIC_BASE_URL": f"{A}/api/"}, [f"{A}/api/v1"]),
        (["/opt/claude"], USER, {"ANTHROPIC_BASE_URL": A}, [f"{B}/v1"]),
        (["npx", "-y", "@anthropic-ai/claude-code@2"], USER, {}, [f"{B}/v1"]),
        (["claude"], USER | PROJECT | TRUSTED, {}, [f"{C}/v1"]),
        (["claude", "-p"], USER | PROJECT, {}, [f"{C}/v1"]),
        (["claude", "-p", "--setting-sources", "user"], USER | PROJECT, {}, [f"{B}/v1"]),
        (["claude", f"--settings={env(A)}"], USER | PROJECT | TRUSTED, {}, [f"{A}/v1"]),
        (["codex"], {}, {"OPENAI_BASE_URL": A, "OPENAI_API_KEY": "k"}, ["https://api.openai.com/v1"]),
        (["codex", "exec"], {}, {"OPENAI_BASE_URL": A, "OPENAI_API_KEY": "k"}, [A]),
        (["codex"], FIRM | {"project/.codex/config.toml": PROFILE[".codex/home.config.toml"]}, {}, [f"{A}/v2"]),
        (["codex", "exec", "-p", "home"], FIRM | PROFILE, {"OPENAI_API_KEY": "k"}, [B]),
        (["codex", "-c", "model_provider=openai", f"--config=openai_base_url={C}"], FIRM, {}, [C]),
        (["opencode"], OPENCODE, {"PART": "x", "OPENAI_BASE_URL": C}, [f"{A}/x"]),
        (["opencode"], OPENCODE | {"project/opencode.json": provider("openai", B)}, {}, [B]),
        (["opencode"], {}, {"OPENAI_API_KEY": "k", "OPENAI_BASE_URL": C}, [C]),
        (["opencode", "-m", "kin/x"], {".cache/opencode/models.json": json.dumps({"kin": {"api": B}})}, {}, [B]),
        (["opencode"], OPENCODE, {"PART": "x", "ANTHROPIC_API_KEY": "k"}, [f"{A}/x"]),
        (
            ["opencode", "-m", "openai/m", "../other"],
            OPENCODE | {"other/opencode.json": provider("openai", B)},
            {},
            [B],
        ),
        (["kilo"], {"project/.kilocode/opencode.json": provider("openai", B)}, {}, [B]),
        (["pi"], PI, {"DEEPSEEK_API_KEY": "k", "ANTHROPIC_BASE_URL": C}, [f"{A}/v1", "https://api.deepseek.com"]),
        (["app"], {}, {"OPENAI_BASE_URL": A, "OPENAI_API_BASE": B, "ANTHROPIC_API_URL": C}, [A, B, f"{C}/v1"]),
        (["app"], {}, {"OPENAI_BASE_URL": f"{MEMEX}/v1", "ANTHROPIC_BASE_URL": C}, [f"{C}/v1"]),
    ],
)
def test_requests_go_on_to_where_the_client_would_have_sent_them(places, command, files, variables, expected):
    assert places(command, files, **variables) == (expected, "")


@pytest.mark.parametrize(
    ("command", "files", "expected", "warning"),
    [
        (["claude"], USER | PROJECT, [f"{B}/v1"], "does not trust this folder"),
        (["claude"], {"etc/claude-code/managed-settings.json": env(A)}, [], "administrator"),
        (["claude"], {".claude/settings.json": '{"env": {"CLAUDE_CODE_USE_BEDROCK": 1}}'}, [], "USE_BEDROCK"),
        (["codex", "--oss"], {}, [], "a local server"),
        (["opencode"], {".local/share/opencode/auth.json": '{"openai": {"type": "oauth"}}'}, [], "'openai' goes"),
        (["opencode"], {}, [], "Sign in to one first"),
        (
            ["opencode", "-m", "openai/m"],
            {".local/share/opencode/auth.json": '{"x": {"type": "wellknown"}}'},
            [],
            "organ",
        ),
        (["opencode"], OPENCODE | {"etc/opencode/opencode.json": provider("openai", B)}, [], "organization"),
        (["pi", "--provider", "google"], PI, [f"{A}/v1"], "'google' goes around"),
        (["app"], {"project/.env": f"export OPENAI_BASE_URL={A}"}, ["https://api.anthropic.com/v1"], ".env sets"),
        (["aider"], {".aider.conf.yml": f"openai-api-base: {A}"}, ["https://api.anthropic.com/v1"], "conf.yml"),
        (["aider", "--openai-api-base", A], {}, ["https://api.anthropic.com/v1"], "An argument"),
    ],
)
def test_what_cannot_be_followed_is_left_alone_and_named(places, command, files, expected, warning):
    urls, said = places(command, files)
    assert urls == expected and warning in said


@pytest.mark.parametrize(
    ("command", "files", "variables", "cause"),
    [
        (["claude"], {".claude/settings.json": '{"env": '}, {}, "settings.json is not valid JSON"),
        (["codex"], {".codex/config.toml": "token = sk-secret"}, {}, "config.toml is not valid TOML"),
        (["app"], {}, {"OPENAI_BASE_URL": "https://me:sk-secret@a.example.com"}, "the variable OPENAI_BASE_URL"),
        (["app"], {}, {"HTTPS_PROXY": "socks5://me:sk-secret@a.example.com"}, "HTTPS_PROXY"),
    ],
)
def test_settings_that_cannot_be_read_are_never_guessed_at(places, command, files, variables, cause):
    with pytest.raises(BadInput, match=cause) as caught:
        places(command, files, **variables)
    assert "sk-secret" not in str(caught.value)


def test_the_window_at_which_a_client_compacts_is_read(look):
    claude = look(["claude"], CLAUDE_CODE_AUTO_COMPACT_WINDOW="200000")
    codex = look(["codex", "-c", "model_auto_compact_token_limit=90000", "-c", "model_context_window=500000"])
    assert [client.survey(where).compacts_at_tokens for client, where in (claude, codex)] == [200_000, 100_000]


def redirected(client, where):
    launch = Launch(list(where.arguments), dict(where.environment))
    client.redirect(launch, where, {each.key: MEMEX for each in client.survey(where).endpoints})
    return launch


def test_claude_codes_own_settings_flag_is_kept_beside_ours(look, tmp_path):
    files = USER | {"project/mine.json": '{"model": "m", "env": {"X": "y"}}'}
    launch = redirected(*look(["claude", "--verbose", "--settings", "mine.json", "task"], files))
    with launch.cleanup:
        verbose, flag, path, task = launch.arguments
        assert (verbose, flag, task, Path(path).parent) == ("--verbose", "--settings", "task", tmp_path / "project")
        assert json.loads(Path(path).read_text()) == {"model": "m", "env": {"X": "y", "ANTHROPIC_BASE_URL": MEMEX}}
    assert not Path(path).exists()


def test_codex_keeps_every_providers_name(look):
    arguments = redirected(*look(["codex", "exec", "--", "-task"], FIRM)).arguments
    assert (arguments[0], arguments[-2:]) == ("exec", ["--", "-task"])
    overrides = tomllib.loads("\n".join(arguments[2:-2:2]))
    assert overrides == {"openai_base_url": MEMEX, "model_providers": {"firm": {"base_url": MEMEX}}}


def test_opencodes_inline_settings_are_kept(look):
    launch = redirected(*look(["opencode"], OPENCODE, OPENCODE_CONFIG_CONTENT='{"theme": "dark"}'))
    assert json.loads(launch.environment["OPENCODE_CONFIG_CONTENT"]) == {
        "theme": "dark",
        **json.loads(provider("openai", MEMEX)),
    }


def test_pi_gets_an_extension_that_changes_only_base_urls(look):
    launch = redirected(*look(["pi", "-p", "task"], PI))
    with launch.cleanup:
        flag, path, *own = launch.arguments
        assert (flag, own) == ("--extension", ["-p", "task"])
        assert f'pi.registerProvider("anthropic", {{"baseUrl": "{MEMEX}"}});' in Path(path).read_text()


def test_a_link_follows_codexs_login_and_the_outbound_proxy(look, tmp_path):
    client, where = look(["codex"], FIRM, HTTPS_PROXY="proxy.example.com:3128", NO_PROXY="a.example.com")
    found, names = linking.providers(client.survey(where), tmp_path, 8787)
    links.save(tmp_path, link_id := links.new_id(), Link(providers=found))
    link, config = links.load(tmp_path, link_id), build_config({"data_dir": tmp_path})
    openai, firm = names.values()
    with_key, with_login, own = (
        link.configure(config, name, chatgpt_login=login).upstreams["main"]
        for name, login in ((openai, False), (openai, True), (firm, True))
    )
    assert (with_key.base_url, own.base_url, own.proxy_url) == ("https://api.openai.com/v1", f"{A}/v2", None)
    assert with_login.base_url == "https://chatgpt.com/backend-api/codex"
    assert with_key.proxy_url.get_secret_value() == "http://proxy.example.com:3128"
    assert linking.proxy_exception(where.environment, "127.0.0.1")["NO_PROXY"] == "a.example.com,127.0.0.1"


@pytest.mark.parametrize(("hides_shell", "expected"), [(True, B), (False, A)])
def test_a_run_follows_the_shell_where_only_the_set_up_outranks_it(look, tmp_path, hides_shell, expected):
    links.save(tmp_path, link_id := links.new_id(), Link(providers={"a": {"url": f"{A}/v1"}}, hides_shell=hides_shell))
    client, where = look(["claude"], {".claude/settings.json": env(f"{MEMEX}/via/{link_id}/a")}, ANTHROPIC_BASE_URL=B)
    found, _ = linking.providers(linking.before_setup(client.survey(where), tmp_path, 8787), tmp_path, 8787)
    assert [each.url for each in found.values()] == [f"{expected}/v1"]


def test_a_run_inside_a_run_goes_to_the_provider_and_not_through_memex_twice(places, tmp_path):
    links.save(tmp_path / "data", link_id := links.new_id(), Link(providers={"a": {"url": f"{A}/v1"}}))
    assert places(["claude"], ANTHROPIC_BASE_URL=f"{MEMEX}/via/{link_id}/a/w/shared") == ([f"{A}/v1"], "")
