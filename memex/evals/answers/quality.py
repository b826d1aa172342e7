"""Answer quality on real traffic: each sampled request is answered under two views, and a judge compares blind."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from memex.dialects import wire
from memex.evals.answers.endpoint import Endpoint, said
from memex.evals.answers.judge import Judge, completed
from memex.evals.answers.report import Row, percent
from memex.evals.harness.cost import Meter
from memex.policies import tokens
from memex.readers.conversation import Json
from memex.traces.verdicts import win_rate

_RECENT_PAGES = 6
_OMITTED = "[…]"


@dataclass(frozen=True, slots=True)
class Case:
    """A past request, with two of its views as request bodies."""

    id: str
    dialect: str
    names: tuple[str, str]
    bodies: tuple[Json, Json]
    conversation: str
    """What the judge reads."""
    control: bool

    def spending(self) -> Row:
        """The requests that it takes and their prompt tokens, without the answers that the judge reads."""
        a, b = (Meter(self.dialect).charge(wire.dumps(body)).tokens for body in self.bodies)
        judged = 2 * tokens.count(self.conversation)
        return {"requests": 4 + 3 * self.control, "prompt_tokens": a + b + judged + (a + judged) * self.control}


@dataclass(frozen=True, slots=True)
class Comparison:
    request_id: str
    a: str
    b: str
    places: tuple[str | None, str | None]
    """The verdict with the answer under `a` in first place, and in second."""

    @property
    def readable(self) -> bool:
        return None not in self.places

    @property
    def winner(self) -> str:
        """`a`, `b` or `tie`. An answer wins only if it wins whether it is shown first or second."""
        return "a" if self.places == ("1", "2") else "b" if self.places == ("2", "1") else "tie"

    @property
    def consistent(self) -> bool:
        return self.winner != "tie" or self.places == ("tie", "tie")

    def label(self, judge: str) -> Json:
        about = {"request_id": self.request_id, "a": self.a, "b": self.b, "source": "judge", "by": judge}
        return about | {"winner": self.winner, "consistent": self.consistent}


def transcript(pages: Sequence[Json], trace: Json, limit_tokens: int) -> str:
    """The history as text for the judge.

    If it is too long, the newest pages are kept first, and then those that either view recalled or held.
    """
    lanes = [trace[name] for name in ("served", "shadow") if trace.get(name)]
    recalled, held = ({page for lane in lanes for page in lane[key]} for key in ("recalled", "page_ids"))

    def priority(at: int) -> tuple[bool, bool, bool, int]:
        return at >= len(pages) - _RECENT_PAGES, pages[at]["id"] in recalled, pages[at]["id"] in held, at

    kept, room = dict[int, str](), limit_tokens
    for at in sorted(range(len(pages)), key=priority, reverse=True):
        if pages[at]["tokens"] <= room or not kept:
            kept[at] = f"{pages[at]['role']}: {tokens.clip(pages[at]['text'], room, from_end=True)}"
            room -= pages[at]["tokens"]
    lines = (kept.get(at, _OMITTED) for at in range(len(pages)) if at in kept or at + 1 in kept)
    return "\n\n".join(lines)


def compare(case: Case, endpoint: Endpoint, judge_model: str) -> list[Comparison]:
    """Judge the answers under a case's two views. For a control, also judge two answers under the first view."""
    judge = Judge(endpoint, judge_model, case.dialect)

    def answer(side: int, sample: int = 0) -> str:
        return said(endpoint.complete(completed(case.bodies[side], case.dialect), case.dialect, sample=sample))

    def judged(name: str, ours: str, theirs: str) -> Comparison:
        places = judge.better(case.conversation, ours, theirs, 0), judge.better(case.conversation, theirs, ours, 1)
        return Comparison(case.id, case.names[0], name, places)

    first = answer(0)
    found = [judged(case.names[1], first, answer(1))]
    return [*found, judged(case.names[0], first, answer(0, sample=1))] if case.control else found


def summarize(comparisons: Sequence[Comparison]) -> list[Row]:
    groups: defaultdict[tuple[bool, str, str], list[Comparison]] = defaultdict(list)
    for one in comparisons:
        groups[one.a == one.b, one.a, one.b].append(one)
    rows = []
    for (control, a, b), group in sorted(groups.items()):
        readable = [one for one in group if one.readable]
        won, places = Counter(one.winner for one in readable), Counter(p for one in readable for p in one.places)
        tally = {"wins": won["a"], "losses": won["b"], "ties": won["tie"]}
        rows.append(
            {"pair": f"{a} against {'itself (control)' if control else b}", "control": control, **tally}
            | {"win_rate": percent(win_rate(**tally)) if readable else None}
            | {"inconsistent": sum(not one.consistent for one in readable), "no_verdict": len(group) - len(readable)}
            | {"first_place_won": f"{places['1']} of {places['1'] + places['2']}"}
        )
    return rows


def conclusions(rows: Sequence[Row]) -> list[str]:
    """One sentence for each row, saying what can be concluded from it."""

    def finding(row: Row) -> str:
        rate, judged = row["win_rate"], row["wins"] + row["losses"] + row["ties"]
        if rate is None or row["no_verdict"] > judged or 2 * row["inconsistent"] > judged:
            return "the judge mostly gave no verdict, or changed it with the order. Use a stronger one"
        if rate.low <= 50 <= rate.high:
            return "no difference, as it should be" if row["control"] else "this sample shows no difference"
        if row["control"]:
            return "the judge tells apart what is alike, so trust none of these figures"
        return f"the first is judged {'better' if rate.low > 50 else 'worse'}"

    return [f"{row['pair']}: {finding(row)}." for row in rows]
