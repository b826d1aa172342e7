"""Routes for pins."""

import secrets
import time
from dataclasses import replace

import msgspec
from fastapi import APIRouter, Request
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from memex.dialects import wire
from memex.errors import BadInput, NotFound
from memex.proxy.routes.access import Access, Data, Everything, known_filters
from memex.proxy.routes.admin import Json
from memex.store.archive import Archive
from memex.store.pins import Pin

router = APIRouter(prefix="/memex/v1/pins")

_MOST_CHARS = 16_000
_MOST_PINS = 50


class _Asked(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: str | None = None
    page_id: str | None = None
    session: str | None = Field(None, min_length=1)
    user: str | None = Field(None, max_length=512)
    workspace: str | None = Field(None, min_length=1, max_length=512)


@router.post("")
async def pin(access: Data, services: Everything, request: Request) -> Json:
    """Pinning the same thing again gives the same pin."""
    try:  # Not left to FastAPI, which wants a content type that `curl -d` does not send.
        asked = _Asked.model_validate(wire.loads(await request.body()))
    except ValidationError as error:
        first = error.errors()[0]
        param = ".".join(map(str, first["loc"])) or "body"
        raise BadInput(f"'{param}': {first['msg']}.", param=param) from None
    since = access.archive.pins.now()
    new = await services.blocking(lambda: _resolved(access.of_user(asked.user), asked))
    if new.tenant in services.config.tenants:
        await services.quotas.check_storage(services.config, new.tenant)
    return Json(_shown(await services.blocking(lambda: _add(access.archive, new, since))))


@router.get("")
def listed(access: Data, session: str | None = None, workspace: str | None = None) -> Json:
    """List pins. With `session`, list all that its views hold, whatever their scope."""
    archive = access.archive
    if session is None:
        pins = [pin for tenant in access.tenants for pin in archive.pins.of(tenant) if access.user in (None, pin.user)]
    else:
        pins = archive.pins_in(access.named(session)[0])
    return Json({"pins": [_shown(pin) for pin in pins if workspace in (None, pin.workspace)]})


@router.get("/{pin_id}")
def one(access: Data, pin_id: str) -> Json:
    return Json(_shown(_find(access, pin_id)))


@router.delete("/{pin_id}", dependencies=[known_filters("tenant", "user")])
def unpin(access: Data, pin_id: str) -> Json:
    access.archive.pins.remove(_find(access, pin_id).tenant, lambda pin: pin.id == pin_id)
    return Json({"deleted": pin_id})


def _find(access: Access, pin_id: str) -> Pin:
    def lookup(tenant: str) -> Pin:
        for pin in access.archive.pins.of(tenant):
            if pin.id == pin_id and access.user in (None, pin.user):
                return pin
        raise NotFound(f"There is no pin {pin_id!r}.")

    return access.find(lookup)


def _add(archive: Archive, new: Pin, since: float) -> Pin:
    alike = [pin for pin in archive.pins.of(new.tenant) if pin.scope == new.scope]
    if same := next((pin for pin in alike if (pin.text, pin.page_id) == (new.text, new.page_id)), None):
        return same
    if len(alike) >= _MOST_PINS:
        raise BadInput(f"One scope can have {_MOST_PINS} pins. Unpin some first.")
    archive.pins.add(new, since)
    return new


def _resolved(access: Access, asked: _Asked) -> Pin:
    if (asked.text is None) == (asked.page_id is None):
        raise BadInput("Give either 'text' or 'page_id'.", param="text")
    if asked.session is None and asked.workspace is None and access.user is None:
        raise BadInput("Say where the pin holds: give 'session', 'user' or 'workspace'.", param="session")
    if asked.session and asked.workspace:
        raise BadInput("Give 'session' or 'workspace', not both.", param="workspace")
    user, text = access.user, (asked.text or "").encode(errors="replace").decode()
    info = access.named(asked.session)[0] if asked.session else None
    if info:
        access = replace(access, tenants=(info.tenant,), user=(user := info.user))
    if asked.page_id is not None:
        found = access.page(asked.page_id)
        # A page stays with its own user, even in a workspace whose name others use too.
        access, user, text = replace(access, tenants=(found.session.tenant,)), found.session.user, found.page.text
    if not text.strip() or len(text) > _MOST_CHARS:
        message = f"A pin holds 1 to {_MOST_CHARS:,} characters, and this has {len(text.strip()):,}."
        raise BadInput(message, param="page_id" if asked.page_id else "text")
    new = Pin("pin_" + secrets.token_hex(12), access.tenant, time.time(), text, asked.page_id, user, asked.workspace)
    if info:
        opening = access.archive.opening(info)
        new = msgspec.structs.replace(new, session=info.id, name=info.name, opening=opening)
    return new


def _shown(pin: Pin) -> dict[str, object]:
    return {name: value for name, value in msgspec.structs.asdict(pin).items() if name != "opening"}
