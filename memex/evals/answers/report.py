"""Writes a report that is safe to share: only listed fields appear in it, so no key, address or path can."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from memex import __version__
from memex.config.schema import Config
from memex.errors import BadInput
from memex.evals.recall.scoring import Estimate
from memex.policies import tuning
from memex.traces.verdicts import win_rate

Row = dict[str, Any]
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.:-]*")
_MARKUP = re.compile(r"[\\|<>*`\[\]]")


def share(hits: Sequence[bool]) -> Estimate | None:
    """Format a share with its Wilson interval, which also holds at 0% and at 100%."""
    return percent(win_rate(sum(hits), len(hits) - sum(hits), 0)) if hits else None


def percent(rate: Sequence[float]) -> Estimate:
    return Estimate(*(round(100 * value, 1) for value in rate))


def public_name(name: str) -> str:
    """A model's name as a hub has it; of a path or an address, only the last part."""
    if _HUB_NAME.fullmatch(name) and not Path(name).exists():
        return name
    return re.split(r"[/\\]", name.partition("?")[0].rstrip("/\\"))[-1]


def describe(config: Config, model: str, params: Mapping[str, Any]) -> Row:
    """The settings that shape a result."""
    policy, encoder = config.defaults, config.index.encoder
    return {
        "model": public_name(model),
        "window_tokens": policy.window_tokens,
        "selector": policy.recall.selector,
        "budget_tokens": policy.recall.budget_for(policy.window_tokens or tuning.NOMINAL_WINDOW_TOKENS),
        "memory_tools": policy.tools,
        "encoder": public_name(encoder) if encoder else None,
        **{name: value for name, value in params.items() if isinstance(value, int | float)},
    }


@dataclass
class Report:
    title: str
    settings: Row
    results: list[Row]
    notes: list[str] = field(default_factory=list)
    details: dict[str, list[Row]] = field(default_factory=dict)
    """More rows, for the JSON form only."""

    def to_json(self) -> Row:
        head = {"title": self.title, "memex": __version__, "settings": self.settings}
        found = {**head, "results": self.results, "notes": self.notes, **self.details}
        return dict(json.loads(json.dumps(found, default=asdict)))

    def table(self) -> tuple[list[str], list[list[object]]]:
        columns = list(dict.fromkeys(name for row in self.results for name in row))
        cells = [["" if row.get(name) is None else row[name] for name in columns] for row in self.results]
        return [name.replace("_", " ") for name in columns], cells

    def settings_line(self) -> str:
        return ", ".join(f"{name.replace('_', ' ')}: {value}" for name, value in self.settings.items())

    def write(self, folder: Path) -> None:
        columns, cells = self.table()
        rows: list[Sequence[object]] = [columns, ["---"] * len(columns), *cells]
        table = "\n".join(f"| {' | '.join(map(_text, row))} |" for row in rows)
        parts = [f"# {self.title}", _text(f"Memex {__version__}; {self.settings_line()}"), table, *self.notes]
        try:
            (folder / "report.md").write_text("\n\n".join(parts) + "\n", "utf-8", "replace")
            (folder / "report.json").write_text(json.dumps(self.to_json(), indent=1) + "\n")
        except OSError as error:
            raise BadInput(f"Cannot write the report to {folder}: {error.strerror}.") from None


def _text(value: object) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(str(value).split()))
