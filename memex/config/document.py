"""One YAML file as plain values, with variables filled in and the line of every key."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from memex.config.text import read_text
from memex.errors import BadInput, ConfigError

KeyPath = tuple[str | int, ...]

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_MERGE = "tag:yaml.org,2002:merge"
_MAX_VALUES = 200_000
_MAX_DEPTH = 32


@dataclass
class Document:
    """A parsed configuration file that knows the line of each key, for error messages.

    Scalars stay text for the schema to interpret, because YAML's own guesses turn `off` into false and `0123` into 83.
    """

    path: Path | None = None
    values: dict[str, Any] = field(default_factory=dict)
    lines: dict[KeyPath, int] = field(default_factory=dict)
    _read: int = 0

    @classmethod
    def read(cls, path: Path) -> "Document":
        document = cls(path)
        try:
            text = read_text(path)
            root = yaml.compose(text, yaml.SafeLoader)
        except BadInput as error:
            raise ConfigError(str(error)) from None
        except yaml.MarkedYAMLError as error:
            # The parser's own message quotes the line, which may hold a key.
            line = error.problem_mark.line if error.problem_mark else 0
            tab = "\\t" in (error.problem or "")
            problem = "YAML does not allow tabs here. Use spaces" if tab else f"this is not valid YAML: {error.problem}"
            raise ConfigError(f"{path}, line {line + 1}: {problem}.") from None
        except (yaml.YAMLError, RecursionError):
            raise ConfigError(f"{path}: this is not a YAML file.") from None
        values = document._value(root, ()) if root else None
        if not isinstance(values, dict | None):
            raise ConfigError(f"{path}: expected keys and values, as in the file that `memex init` writes.")
        document.values = values or {}
        return document

    def where(self, key: KeyPath) -> str:
        """File and line of a key, or of the nearest block around it."""
        line = next((self.lines[key[:end]] for end in range(len(key), 0, -1) if key[:end] in self.lines), None)
        return f"{self.path or 'settings'}" + (f", line {line}" if line else "")

    def _value(self, node: yaml.Node, key: KeyPath) -> Any:
        self._read += 1
        if self._read > _MAX_VALUES or len(key) > _MAX_DEPTH:
            raise ConfigError(f"{self.where(key)}: too many values, or too deeply nested.")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, key)
        if isinstance(node, yaml.SequenceNode):
            self.lines |= {(*key, at): item.start_mark.line + 1 for at, item in enumerate(node.value)}
            return [self._value(item, (*key, at)) for at, item in enumerate(node.value)]
        if node.tag.endswith(":null"):
            return None
        return _VARIABLE.sub(lambda found: self._variable(found, key), node.value)

    def _mapping(self, node: yaml.MappingNode, key: KeyPath) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for name_node, value_node in node.value:
            name, line = str(name_node.value), name_node.start_mark.line + 1
            if name_node.tag == _MERGE:
                source = self._value(value_node, key)
                for block in source if isinstance(source, list) else [source]:
                    merged = {**block, **merged} if isinstance(block, dict) else merged
                continue
            if name in own:
                first = self.lines[*key, name]
                raise ConfigError(f"{self.path}, line {line}: '{name}' is set twice; the first is on line {first}.")
            self.lines[*key, name] = line
            own[name] = self._value(value_node, (*key, name))
        return merged | own

    def _variable(self, found: re.Match[str], key: KeyPath) -> str:
        escaped, name, fallback = found.groups()
        if escaped:
            return found[0][1:]
        value = os.environ.get(name, "").strip() or fallback
        if value is None:
            raise ConfigError(f"{self.where(key)}: the environment variable {name} is not set, or is empty.")
        return value
