"""The connector's options. They are read from `kv_connector_extra_config`, and written as `--kv-transfer-config`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

MIB = 1 << 20


class UnsupportedError(ValueError):
    """The connector cannot work with these options or this model."""


@dataclass(frozen=True)
class Settings:
    path: Path
    max_cache_mib: float = 4096
    max_ram_mib: float = 1024
    min_prefix_tokens: int = 256
    compress_after_s: float | None = 3600

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Settings:
        known = [field.name for field in fields(cls)]
        if unknown := sorted(set(options) - set(known)):
            raise UnsupportedError(f"unknown option {', '.join(unknown)}; the options are {', '.join(known)}")
        path = options.get("path")
        if not isinstance(path, str) or not path:
            raise UnsupportedError("the option path must name the folder that holds the blocks")
        numbers = {name: value for name, value in options.items() if name != "path"}
        for name, value in numbers.items():
            if name == "compress_after_s" and value is None:
                continue
            if type(value) not in (int, float) or not 0 <= value < math.inf:
                raise UnsupportedError(f"{name} must be a number, 0 or more, not {value!r}")
        return cls(Path(path).expanduser().absolute(), **numbers)

    @property
    def max_cache_bytes(self) -> int:
        return int(self.max_cache_mib * MIB)

    @property
    def max_ram_bytes(self) -> int:
        return int(self.max_ram_mib * MIB)

    def transfer_config(self) -> dict[str, Any]:
        return {
            "kv_connector": "MemexKVConnector",
            "kv_connector_module_path": "memex.kvbridge.connector",
            "kv_role": "kv_both",
            "kv_load_failure_policy": "recompute",
            "kv_connector_extra_config": {**asdict(self), "path": str(self.path)},
        }
