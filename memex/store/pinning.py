"""Making a pin: checking what was asked for, and finding the page and the session that it names."""

import time

import msgspec

from memex.errors import BadInput, NotFound
from memex.store.archive import Archive
from memex.store.pins import Pin, new_pin_id

_MOST_CHARS = 16_000
_MOST_PINS = 50


def pin(
    archive: Archive,
    tenant: str,
    *,
    text: str | None = None,
    page_id: str | None = None,
    session: str | None = None,
    user: str | None = None,
    workspace: str | None = None,
) -> Pin:
    """Pin a note or a page, or with both `page_id` and `text` that line of the page. Doing it twice gives one pin.

    Raises `BadInput` or `NotFound`.
    """
    if text is None and page_id is None:
        raise BadInput("Give either 'text' or 'page_id', or both for one line of a page.", param="text")
    if session is None and workspace is None and user is None:
        raise BadInput("Say where the pin holds: give 'session', 'user' or 'workspace'.", param="session")
    if session and workspace:
        raise BadInput("Give 'session' or 'workspace', not both.", param="workspace")
    since = archive.pins.now()
    info = archive.named(tenant, session, user)[0] if session else None
    user = info.user if info else user
    if page_id is not None:
        text, user = _from_page(archive, tenant, page_id, text, user)
    text = (text or "").encode(errors="replace").decode()
    if not text.strip() or len(text) > _MOST_CHARS:
        message = f"A pin holds 1 to {_MOST_CHARS:,} characters, and this has {len(text.strip()):,}."
        raise BadInput(message, param="page_id" if page_id else "text")
    new = Pin(new_pin_id(), tenant, time.time(), text, page_id, user, workspace)
    if info:
        new = msgspec.structs.replace(new, session=info.id, name=info.name, opening=archive.opening(info))
    alike = [one for one in archive.pins.of(tenant) if one.scope == new.scope]
    if same := next((one for one in alike if (one.text, one.page_id) == (new.text, new.page_id)), None):
        return same
    if len(alike) >= _MOST_PINS:
        raise BadInput(f"One scope can have {_MOST_PINS} pins. Unpin some first.")
    archive.pins.add(new, since)
    return new


def _from_page(archive: Archive, tenant: str, page_id: str, line: str | None, user: str | None) -> tuple[str, str]:
    """The text to pin and the page's end user.

    The pin is for that user alone, even in a workspace that others share.
    """
    if (found := archive.locate(tenant, page_id, user)) is None:
        raise NotFound(f"There is no page {page_id!r}.")
    if line is not None and line not in found.page.text:
        raise BadInput("With 'page_id', 'text' has to be a part of that page.", param="text")
    return found.page.text if line is None else line, found.session.user
