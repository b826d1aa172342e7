"""The ASGI application: every route, and the work that runs beside them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from memex import __version__
from memex.dialects import DIALECTS
from memex.errors import BadInput, MemexError
from memex.policies import tokens
from memex.proxy import dashboard
from memex.proxy.clients import PathAliases
from memex.proxy.gateway import Gateway
from memex.proxy.guards import SmallBodies
from memex.proxy.hosting.bodies import Bodies
from memex.proxy.routes import admin, handoff, mcp, pins, sessions
from memex.proxy.routes import archive as archive_routes
from memex.proxy.routes import search as search_routes
from memex.proxy.routes import traces as evidence_routes
from memex.proxy.routes.admin import Json
from memex.proxy.services import Services
from memex.proxy.upkeep import Upkeep

_PURGE_RETRY_S = 15


def application(services: Services, *, upkeep: bool = True, process_count: int = 1) -> ASGIApp:
    """Build the ASGI application that a server runs.

    `process_count` is the number of such servers that share this machine's memory for request bodies.
    """
    gateway, app = Gateway(services), create_app(services, upkeep=upkeep)
    bodies = Bodies(lambda: services.settings.config, process_count)

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        # `/v1` bypasses FastAPI, whose layers would add a cost to each request and to each chunk of its reply.
        direct, reservation = scope["type"] == "http" and scope["path"].startswith("/v1/"), bodies.reserve(scope)
        try:
            await (gateway if direct else app)(scope, receive, send)
        finally:
            reservation.release()

    return route


@asynccontextmanager
async def keeping_up(services: Services) -> AsyncIterator[None]:
    """Index, prune and purge in the background, for the length of the block."""
    upkeep = Upkeep(services.settings, services.engine, services.keeper, services.upstreams)
    keepers = [asyncio.create_task(_keep_up(services)), asyncio.create_task(upkeep.run())]
    try:
        yield
    finally:
        for keeper in keepers:
            keeper.cancel()


def create_app(services: Services, *, upkeep: bool = True) -> FastAPI:
    """Build the FastAPI app with every route. It closes `services` when it shuts down.

    With `upkeep=False` it only answers requests, and runs no background indexing, pruning or purging.
    """

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        try:
            async with keeping_up(services) if upkeep else nullcontext():
                yield
        finally:
            await services.close()

    app = FastAPI(title="Memex", version=__version__, lifespan=lifespan, openapi_url=None, redirect_slashes=False)
    app.state.services = services
    gateway = Gateway(services)
    bare = ("/models", "/embeddings", *(f"/{dialect.route}" for dialect in DIALECTS.values()))
    app.router.routes += [Route(path, gateway) for path in ("/v1/{route:path}", *bare)]
    app.router.routes.append(Route("/mcp", mcp.Endpoint(), methods=["POST"]))
    app.include_router(admin.router)
    app.include_router(sessions.router)
    app.include_router(pins.router)
    app.include_router(handoff.router)
    app.include_router(archive_routes.router)
    app.include_router(search_routes.router)
    app.include_router(evidence_routes.router)
    app.include_router(dashboard.router)
    app.add_middleware(SmallBodies)
    app.add_middleware(PathAliases)
    for kind in (MemexError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _error_reply)
    return app


async def _keep_up(services: Services) -> None:
    services.engine.memory.index.start()
    await services.engine.blocking(lambda: tokens.count(""))  # Loads the vocabulary before the first request needs it.
    while True:
        await services.upstreams.vllm.purge(services.settings.config)
        await services.engine.blocking(lambda: services.recorder.prune(services.settings.config))
        await asyncio.sleep(_PURGE_RETRY_S)


async def _error_reply(request: Request, error: Exception) -> Json:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        param = ".".join(map(str, first["loc"][1:])) or "body"
        error = BadInput(f"'{param}': {first['msg']}.", param=param)
    elif isinstance(error, HTTPException):
        status, error = error.status_code, BadInput(f"{error.detail}: {request.method} {request.url.path}")
        error.status = status
    assert isinstance(error, MemexError)
    return Json(DIALECTS["chat"].error(error), error.status)
