import pytest

from memex.config.loader import load_config
from memex.config.model_specs import resolve_spec
from memex.errors import ConfigError

CLEAN = """\
upstreams:
  main:
    base_url: http://127.0.0.1:9/v1
defaults:
  mode: "off"
  window_tokens: 32000
  recall: {selector: rule, budget_tokens: 900}
"""


@pytest.fixture
def load(tmp_path):
    def read(text, encoding="utf-8", **flags):
        (tmp_path / "memex.yaml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "memex.yaml", **flags)

    return read


def test_the_only_upstream_needs_no_naming_in_the_policy(load):
    config = load(CLEAN.replace("main:", "openai:") + "  shadow: {window_tokens: 8k}\n")
    assert config.defaults.upstream == config.tenants["default"].policy.shadow.upstream == "openai"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_encodings_and_line_ends_change_nothing(load, encoding):
    assert load(CLEAN.replace("\n", "\r\n\r\n"), encoding) == load(CLEAN)


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ('"off"', "off"),
        ('"off"', "OFF"),
        ("rule", "Rule"),
        *(("32000", number) for number in ("32k", "32K", "32_000", "32,000", '"32000"', "0.032M")),
        *(("9/v1", url) for url in ("9", "9/", "9/v1/", "9/v1/chat/completions")),
        ("defaults:", "tenants:\nlimits:\ndefaults:"),
    ],
)
def test_values_as_people_type_them(load, clean, typed):
    assert load(CLEAN.replace(clean, typed)) == load(CLEAN)


@pytest.mark.parametrize(
    ("clean", "typed", "expected"),
    [
        ("window_tokens", "window_token", ["line 6", "defaults.window_token", "'window_tokens'"]),
        ("budget_tokens", "budget", ["line 7", "defaults.recall.budget", "'budget_tokens'"]),
        ("base_url", "baseurl", ["line 3", "'base_url'"]),
        ("defaults", "default", ["line 4", "'defaults'"]),
        ('"off"', "loud", ["line 5", "'active', 'shadow' or 'off'"]),
        ("32000", "32.000", ["line 6", "32k"]),
        ("32000", "-5", ["line 6"]),
        ("32000", "${MEMEX_NO_SUCH}", ["line 6", "MEMEX_NO_SUCH is not set"]),
        ("  window", "\twindow", ["line 6", "tabs"]),
        ("  window", "  mode: active\n  window", ["line 6", "'mode' is set twice", "line 5"]),
        ("  window", "  upstream: mian\n  window", ["line 6", "'mian'", "'main'"]),
        ("  window", "  shadow: {tool: false}\n  window", ["line 6", "'tools'"]),
        ("http://", "", ["line 3", "URL"]),
        ("defaults:", "tenants: {a: {keys: [k]}, b: {}}\ndefaults:", ["line 4", "tenants.b", "keys"]),
        ("defaults:", "tenants: {a: {keys: [k]}, b: {keys: [k]}}\ndefaults:", ["also used by tenant 'a'"]),
        ("defaults:", "tenants: [a]\ndefaults:", ["line 4", "tenants"]),
        ("defaults:", "tenants_dir: nowhere\ndefaults:", ["line 4", "cannot read"]),
        ("defaults:", "limits: &a {x: *a}\ndefaults:", ["nested"]),
    ],
)
def test_a_mistake_is_named_with_its_file_line_and_nearest_key(load, clean, typed, expected):
    with pytest.raises(ConfigError) as caught:
        load(CLEAN.replace(clean, typed))
    assert all(part in str(caught.value) for part in ["memex.yaml", *expected]), caught.value


@pytest.mark.parametrize(
    "line", ['admin_key: "sk-secret', "admin_key: [sk-secret]", "admin_key: sk-secret: x", "adminkey: sk-secret"]
)
def test_no_error_quotes_a_key(load, line):
    with pytest.raises(ConfigError) as caught:
        load(CLEAN + line)
    assert "sk-secret" not in str(caught.value)


def test_a_tenant_overrides_the_defaults_key_by_key(load, tmp_path, monkeypatch):
    monkeypatch.setenv("ACME_KEY", "0123")
    (tmp_path / "tenants").mkdir()
    (tmp_path / "tenants" / "._acme.yaml").write_bytes(b"\0\5")
    acme = tmp_path / "tenants" / "acme.yaml"
    acme.write_text("keys: ${ACME_KEY}\npolicy:\n  recall: {selector: none}\n  shadow: {window_tokens: 8k}\n")
    tenant = load(CLEAN + "tenants_dir: ./tenants").tenants["acme"]
    policy = tenant.policy
    assert [key.get_secret_value() for key in tenant.keys] == ["0123"]
    assert (policy.window_tokens, policy.recall.selector, policy.recall.budget_tokens) == (32000, "none", 900)
    assert (policy.shadow.window_tokens, policy.shadow.recall) == (8000, policy.recall)
    acme.write_text("keys: [k]\npolicy:\n  toolz: false\n")
    with pytest.raises(ConfigError, match=r"acme.yaml, line 3: policy.toolz.*'tools'"):
        load(CLEAN + "tenants_dir: ./tenants")


def test_flags_win_over_the_file(load, tmp_path):
    assert load(CLEAN + "data_dir: here").data_dir == tmp_path / "here"
    config = load(CLEAN + "data_dir: here", upstream="http://127.0.0.1:7", data_dir=tmp_path / "there")
    assert (config.upstreams["main"].base_url, config.data_dir) == ("http://127.0.0.1:7/v1", tmp_path / "there")


@pytest.mark.parametrize(
    "model",
    [
        "gpt-5",
        "anthropic/claude-opus-4-1",
        "gemini-2.5-pro",
        "deepseek-chat",
        "Qwen/Qwen3-8B",
        "llama3.1:8b",
        "mistral-large",
    ],
)
def test_each_family_has_a_spec_that_users_can_override(load, model):
    built_in = resolve_spec(model, {})
    assert built_in != resolve_spec("never-heard-of", {})
    overridden = resolve_spec(model, load(CLEAN + 'models: {"*": {context_tokens: 9k}}').models)
    assert overridden == built_in.model_copy(update={"context_tokens": 9000})
