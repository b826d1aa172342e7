"""Routes for pins."""

import msgspec
from fastapi import APIRouter, Request
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from memex.dialects import wire
from memex.errors import BadInput, NotFound
from memex.proxy.routes.access import Access, Core, Data, Keeping, known_filters
from memex.proxy.routes.admin import Json
from memex.store import pinning
from memex.store.pins import Pin

router = APIRouter(prefix="/memex/v1/pins")


class _Asked(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: str | None = None
    page_id: str | None = None
    session: str | None = Field(None, min_length=1)
    user: str | None = Field(None, max_length=512)
    workspace: str | None = Field(None, min_length=1, max_length=512)


@router.post("")
async def pin(access: Data, engine: Core, keeper: Keeping, request: Request) -> Json:
    """Pin a text or a page. Pinning the same thing again gives the same pin."""
    try:  # Not left to FastAPI, which wants a content type that `curl -d` does not send.
        asked = _Asked.model_validate(wire.loads(await request.body()))
    except ValidationError as error:
        first = error.errors()[0]
        param = ".".join(map(str, first["loc"])) or "body"
        raise BadInput(f"'{param}': {first['msg']}.", param=param) from None
    access = await engine.blocking(lambda: access.of_user(asked.user))
    tenant = await engine.blocking(lambda: _tenant(access, asked))
    await keeper.check_storage(tenant)
    wanted = asked.model_dump() | {"user": access.user}
    return Json(_shown(await engine.blocking(lambda: pinning.pin(access.archive, tenant, **wanted))))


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


def _tenant(access: Access, asked: _Asked) -> str:
    if asked.session:
        return access.named(asked.session)[0].tenant
    return access.page(asked.page_id).session.tenant if asked.page_id else access.tenant


def _shown(pin: Pin) -> dict[str, object]:
    return {name: value for name, value in msgspec.structs.asdict(pin).items() if name != "opening"}
