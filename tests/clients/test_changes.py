"""A settings file gains Memex's values and loses them again, and nothing else in it changes."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memex.clients import settings_files
from memex.clients.changes import Change
from memex.errors import BadInput

KEY, URL = ("env", "url"), "http://127.0.0.1:1/via"
FILES = [
    ("a.json", ""),
    ("a.json", "{}"),
    ("a.json", '\ufeff{\r\n\t"név": "长 // \\" }",\r\n\t"env": {"url": "old", "key": "sk-secret"}\r\n}\r\n'),
    ("a.json", '// {"env": 1}\n{\n  /* , */ "env": {\n    "key": "sk-secret", // Mine\n  },\n  "list": [1,],\n}'),
    ("a.json", "// Nothing yet"),
    ("a.toml", ""),
    ("a.toml", "# Mine\r\nkey = \"sk-secret\"\r\n\r\n[env]\r\nurl = 'old'  # VPN\r\n[other]\r\nx = 1"),
    ("a.toml", 'env = { key = "sk-secret" }\n'),
    ("a.toml", 'env.url = "old"\n[[list]]\nx = 1\n'),
]


def values(text, name):
    return settings_files.parse(text, name, comments=True).values


@pytest.mark.parametrize(("name", "text"), FILES)
def test_an_undo_restores_every_byte_and_no_key_is_kept_for_it(tmp_path, name, text):
    (path := tmp_path / name).write_bytes(text.encode())
    change, first = Change(path=path).with_values(text, {KEY: "http://first"})
    change, new = change.with_values(first, {KEY: URL, ("top",): URL})
    before = values(text, name)
    assert values(new, name) == before | {"env": before.get("env", {}) | {"url": URL}, "top": URL}
    assert "\r" not in text or "\n" not in new.replace("\r\n", "")
    assert "sk-secret" not in change.model_dump_json(by_alias=True)
    assert Change.model_validate_json(change.model_dump_json(by_alias=True)).undone(new) == text


@pytest.mark.parametrize(("name", "text"), FILES)
def test_what_was_edited_after_the_set_up_stays(tmp_path, name, text):
    change, new = Change(path=tmp_path / name).with_values(text, {KEY: URL, ("top",): URL})
    edited = settings_files.changed(settings_files.changed(new, name, ("model",), "m"), name, ("top",), "mine")
    undone = change.undone(edited)
    assert values(undone, name) == values(text, name) | {"model": "m", "top": "mine"}
    assert all(comment in undone for comment in ("# Mine", "// Mine", "# VPN", "/* , */") if comment in text)


NAMES = st.sampled_from(["a", "b", "//", '"', ","])
TREES = st.recursive(
    NAMES | st.lists(st.integers(), max_size=2), lambda inner: st.dictionaries(NAMES, inner), max_leaves=5
)


@given(st.dictionaries(NAMES, TREES), st.lists(NAMES, min_size=1, max_size=3), st.sampled_from([None, 0, 2, "\t"]))
@settings(derandomize=True, max_examples=100, deadline=None)
def test_setting_a_key_and_taking_it_out_leaves_the_other_values(tree, key, indent):
    text, layer = json.dumps(tree, indent=indent), settings_files.Layer("", tree)
    on_the_way = [layer.get(*key[:end]) for end in range(1, len(key))]
    if not all(isinstance(each, dict | None) for each in on_the_way) or not isinstance(layer.get(*key), str | None):
        with pytest.raises(BadInput, match="Mend it first"):
            Change(path="/a.json").with_values(text, {tuple(key): URL})
        return
    change, new = Change(path="/a.json").with_values(text, {tuple(key): URL})
    assert settings_files.Layer("", json.loads(new)).get(*key) == URL
    assert json.loads(change.undone(new + "\n")) == tree


def test_a_linked_file_stays_linked_and_keeps_its_mode(tmp_path):
    (target := tmp_path / "dotfiles.json").write_text("{}")
    target.chmod(0o640)
    (path := tmp_path / "a.json").symlink_to(target)
    change, new = Change(path=path).with_values("{}", {KEY: URL})
    change.write("{}", new)
    assert path.is_symlink() and URL in target.read_text() and target.stat().st_mode & 0o777 == 0o640


def test_a_file_that_changed_while_the_user_was_asked_is_not_written(tmp_path):
    change, new = Change(path=tmp_path / "a.json").with_values(None, {KEY: URL})
    change.path.write_text("[]")
    with pytest.raises(BadInput, match="has changed since it was read"):
        change.write(None, new)
    assert change.path.read_text() == "[]"
