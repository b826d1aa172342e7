"""Stand-ins for text that has left a view. Each names the page that holds the original."""

from memex.policies import tokens
from memex.policies.budget import Budget
from memex.policies.pages import Page
from memex.policies.quoting import defuse
from memex.policies.views import Edit

# A shorter result is no larger than its receipt.
_WORTH_CHARS = 160
_RECEIPT_TOKENS = 40


def receipt(page: Page, text: str) -> str:
    """The one line that stands for a whole tool result."""
    return f"[archived as page {page.id}: {text.count(chr(10)) + 1} lines, {len(text)} characters]"


def gap(page: Page, start: int, end: int) -> str:
    """The one line that stands for a part of a text."""
    return f"[archived as page {page.id}: characters {start} to {end} are not shown]"


def receipts(page: Page, budget: Budget) -> dict[int, Edit]:
    """Swap each of the page's tool results for one line."""
    edits = {}
    for entry in page.entries:
        message = entry.message
        stand_ins = tuple(
            (at, receipt(page, result.text))
            for at, result in enumerate(message.results)
            if (len(result.text) > _WORTH_CHARS or message.media) and not message.lasting
        )
        if stand_ins and budget.size(entry, edit := Edit(results=stand_ins)) < budget.size(entry):
            edits[entry.position] = edit
    return edits


def head_and_tail(text: str, page: Page, limit_tokens: int) -> str:
    """Both ends of `text` around a receipt for its middle."""
    room = max(0, limit_tokens - _RECEIPT_TOKENS)
    head = tokens.clip(text, room * 3 // 5)
    tail = tokens.clip(text[len(head) :], room * 2 // 5, from_end=True)
    return "\n".join(filter(None, (defuse(head), gap(page, len(head), len(text) - len(tail)), defuse(tail))))


def shorten(page: Page, limit_tokens: int, budget: Budget) -> dict[int, Edit]:
    """Cut the page's longest results until it fits `limit_tokens`, or to receipts where it cannot."""
    found = [(entry, at, result) for entry in page.entries for at, result in enumerate(entry.message.results)]
    sizes = [tokens.count(result.text) for _, _, result in found]
    room = limit_tokens - (sum(budget.size(entry) for entry in page.entries) - sum(sizes))
    if room < _RECEIPT_TOKENS * len(found):
        return receipts(page, budget)
    stand_ins: dict[int, list[tuple[int, str]]] = {}
    # Smallest first, so that what a short result leaves of its share goes to the long ones.
    for done, index in enumerate(sorted(range(len(found)), key=sizes.__getitem__)):
        entry, at, result = found[index]
        share = room // (len(found) - done)
        if sizes[index] > share:
            stand_ins.setdefault(entry.position, []).append((at, head_and_tail(result.text, page, share)))
        room -= min(share, sizes[index])
    return {position: Edit(results=tuple(sorted(pairs))) for position, pairs in stand_ins.items()}
