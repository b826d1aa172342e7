"""The web page at `/dashboard`. Its files hold no data: the page reads `/memex/v1` with the visitor's own key.

- `app.js` picks the page for a URL: one of `pages/`, which are built of `parts/`
- `api.js` calls the routes, `links.js` keeps every state in the URL, and `dom.js` makes elements without markup
"""

import re
from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from memex.errors import NotFound

router = APIRouter()

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_NAME = re.compile(r"([a-z]{1,20}/)?[a-z]{1,20}\.[a-z]{1,4}")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    # With trusted types required and none defined, the browser refuses to turn any string into markup.
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {"content-security-policy": _POLICY, "x-content-type-options": "nosniff", "cache-control": "no-cache"}


@router.get("/")
async def root() -> Response:
    return RedirectResponse("dashboard")


@router.get("/dashboard")
def page() -> Response:
    return asset("index.html")


@router.get("/dashboard/")
async def without_slash() -> Response:
    """Redirect to `/dashboard`. The page's links are relative, to work behind a reverse proxy, so the slash matters."""
    return RedirectResponse("../dashboard")


@router.get("/dashboard/{name:path}")
def asset(name: str) -> Response:
    file = files(__name__).joinpath(*name.split("/")) if _NAME.fullmatch(name) else None
    if file and file.is_file() and (kind := _TYPES.get(PurePath(name).suffix)):
        return Response(file.read_bytes(), headers=_HEADERS, media_type=kind)
    raise NotFound(f"The dashboard has no file {name!r}.")
