"""What the caller of a `/memex` route may see, as FastAPI dependencies."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, TypeVar

from fastapi import Depends, Request, params

from memex.engine.engine import Engine
from memex.errors import BadInput, Forbidden, NotFound, Unauthorized
from memex.proxy.auth import is_local
from memex.proxy.keeper import Keeper
from memex.proxy.services import Services
from memex.proxy.settings import LiveSettings
from memex.search import Memory
from memex.store import traces
from memex.store.archive import Archive, Located, SessionInfo
from memex.store.traces import Record
from memex.traces.recorder import Recorder

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Access:
    """The tenants whose data is open: a key's own, or for the admin key all, or the one named by `?tenant=`."""

    archive: Archive
    recorder: Recorder
    tenants: tuple[str, ...]
    admin: bool
    user: str | None = None
    """The end user from `?user=`, to whose data the route is limited. "" means the sessions that name no user."""

    @property
    def tenant(self) -> str:
        """The tenant, for a route that needs exactly one."""
        if len(self.tenants) != 1:
            raise BadInput(f"Say which tenant: one of {', '.join(self.tenants)}.", param="tenant")
        return self.tenants[0]

    def find(self, lookup: Callable[[str], T]) -> T:
        """The result for the only tenant for which `lookup` does not raise `NotFound`."""
        found, missing = {}, NotFound("There is no such tenant.")
        for tenant in self.tenants:
            try:
                found[tenant] = lookup(tenant)
            except NotFound as error:
                missing = error
        if len(found) > 1:
            raise BadInput(f"Several tenants have that name. Say which: {', '.join(found)}.", param="tenant")
        if not found:
            raise missing
        return next(iter(found.values()))

    def of_user(self, user: str | None) -> "Access":
        """This access narrowed to the end user who goes by that name, if one is given. Blocking."""
        if user is None:
            return self
        found = {self.archive.user(tenant, user) for tenant in self.tenants} - {user}
        if len(found) > 1 or (found and any(user in self.archive.users(tenant) for tenant in self.tenants)):
            raise BadInput("Several tenants have a user of that name. Say which tenant.", param="tenant")
        stored = next(iter(found), user)
        if self.user not in (None, stored):
            raise BadInput("The body and the URL name different users.", param="user")
        return replace(self, user=stored)

    def named(self, session: str) -> list[SessionInfo]:
        """The branches of the session with this id or name."""
        return self.find(lambda tenant: self.archive.named(tenant, session, self.user))

    def sessions(self) -> list[SessionInfo]:
        """All sessions that the caller may see, newest first."""
        found = [info for tenant in self.tenants for info in self.archive.sessions(tenant, self.user)]
        return sorted(found, key=lambda info: info.updated, reverse=True)

    def request(self, request_id: str) -> Record:
        """Find a request's trace, after waiting for the traces of finished requests to be written."""

        def lookup(tenant: str) -> Record:
            record = traces.find(self.archive.log, tenant, request_id)
            if self.user is not None:
                self.archive.named(tenant, record.session, self.user)
            return record

        self.recorder.settle()
        return self.find(lookup)

    def page(self, page_id: str) -> Located:
        def lookup(tenant: str) -> Located:
            if found := self.archive.locate(tenant, page_id, self.user):
                return found
            raise NotFound(f"There is no page {page_id!r}.")

        return self.find(lookup)


def data_access(request: Request, tenant: str | None = None, user: str | None = None) -> Access:
    """Authenticate the caller of a route that reads or changes conversations."""
    services = _services(request)
    principal = services.settings.keys.identify(request.headers, request.scope)
    if principal.role == "admin":
        everyone = dict.fromkeys([*services.settings.config.tenants, *services.engine.archive.tenants()])
        tenants = (tenant,) if tenant else tuple(everyone)
        return Access(services.engine.archive, services.recorder, tenants, admin=True).of_user(user)
    if principal.role == "chat":
        raise Forbidden("This key may chat and nothing else.") if principal.spent_headers else _needs_admin_key()
    if tenant not in (None, principal.tenant):
        raise Forbidden("A tenant's key opens that tenant's data only.")
    return Access(services.engine.archive, services.recorder, (principal.tenant,), admin=False).of_user(user)


def admin_access(request: Request) -> None:
    """Require the admin key, for a route that acts on the whole archive. A server without keys admits its owner."""
    services = _services(request)
    if not data_access(request).admin and not services.settings.config.keyless:
        raise Forbidden("This route needs the admin key.")


async def health_access(request: Request) -> Services:
    """Admit the caller of a route that shows only counts. If a server has keys, programs on its machine need none."""
    services = _services(request)
    headers, scope = request.headers, request.scope
    if services.settings.config.keyless:
        services.settings.keys.identify(headers, scope)
    elif not is_local(headers, scope) and services.settings.keys.identify(headers, scope).role == "chat":
        raise Forbidden("This key may chat and nothing else.")
    return services


def known_filters(*names: str) -> params.Depends:
    """Refuse any other query parameter. A deletion that ignored a filter would delete more than was meant."""

    def check(request: Request, _: Data) -> None:
        for name in request.query_params:
            if name not in names:
                message = f"Nothing was deleted: this route has no filter {name[:40]!r}. It has {', '.join(names)}."
                raise BadInput(message, param=name[:40])
            if len(request.query_params.getlist(name)) > 1:
                raise BadInput(f"Nothing was deleted: the filter {name!r} is given twice.", param=name)

    return params.Depends(check)


def _needs_admin_key() -> Unauthorized:
    return Unauthorized("This route needs the admin key, as the bearer token or x-memex-key.")


async def _settings(request: Request) -> LiveSettings:
    return _services(request).settings


async def _engine(request: Request) -> Engine:
    return _services(request).engine


async def _memory(request: Request) -> Memory:
    return _services(request).engine.memory


async def _keeper(request: Request) -> Keeper:
    return _services(request).keeper


def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


Data = Annotated[Access, Depends(data_access)]
Health = Annotated[Services, Depends(health_access)]
ADMIN_ONLY = Depends(admin_access)
# These dependencies check no key, so a route that takes one must also take `Data` or depend on `ADMIN_ONLY`.
Settings = Annotated[LiveSettings, Depends(_settings)]
Core = Annotated[Engine, Depends(_engine)]
Search = Annotated[Memory, Depends(_memory)]
Keeping = Annotated[Keeper, Depends(_keeper)]
