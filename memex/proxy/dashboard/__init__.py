"""The web page at `/dashboard`. Its files hold no data: the page reads `/memex/v1` with the visitor's own key."""

from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from memex.errors import NotFound

router = APIRouter(prefix="/dashboard")

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    # With trusted types required and none defined, the browser refuses to turn any string into markup.
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {"content-security-policy": _POLICY, "x-content-type-options": "nosniff", "cache-control": "no-cache"}


@router.get("")
def page() -> Response:
    return asset("index.html")


@router.get("/")
async def without_slash() -> Response:
    """The page's links are relative, so that it also works under a reverse proxy's path."""
    return RedirectResponse("../dashboard")


@router.get("/{name}")
def asset(name: str) -> Response:
    kind = _TYPES.get(PurePath(name).suffix)
    for file in files(__name__).iterdir() if kind else ():
        if file.name == name:
            return Response(file.read_bytes(), headers=_HEADERS, media_type=kind)
    raise NotFound(f"The dashboard has no file {name!r}.")
