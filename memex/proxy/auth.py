"""Who is calling: the holder of a key or, on a server without keys, the Unix user who started it.

Authentication never fails open.
"""

import hashlib
import hmac
import ipaddress
import secrets
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from starlette.types import Scope

from memex.config.schema import Config
from memex.errors import ConfigError, Forbidden, Unauthorized
from memex.proxy import peers

KEY_HEADERS = ("x-memex-key", "authorization", "x-api-key", "api-key")
TRUSTED = "memex.trusted"
"""The ASGI scope key for the `Principal` and `Config` of a request that in-process middleware has authenticated."""
LINKED = "memex.config"
"""The ASGI scope key for the `Config` of a link, set when the request's path holds that link's secret id."""
_OWNER_KEY_FILE = "owner.key"
_KEY_ID_CHARS = 12


@dataclass(frozen=True, slots=True)
class Principal:
    """An authenticated caller.

    The role `chat` may only chat, `tenant` may also read and delete its tenant's data, and `admin` any tenant's.
    """

    role: Literal["chat", "tenant", "admin"]
    tenant: str = ""
    spent_headers: frozenset[str] = frozenset()
    """The headers that held keys of ours, which must not go upstream."""
    user: str = ""
    """The end user, where a host application has authenticated one. It overrides every name in the request."""
    chat_key: str = ""
    """The name or id of the chat key that was used. Callers with different chat keys share nothing."""


class Keys:
    """The keys of one configuration, held as hashes."""

    def __init__(self, config: Config, local_key: str) -> None:
        admin = [local_key, *([config.admin_key.get_secret_value()] if config.admin_key else [])]
        self._known = [(_stored(key), Principal("admin")) for key in admin if key]
        for name, tenant in config.tenants.items():
            self._known += [(_stored(key.get_secret_value()), Principal("tenant", name)) for key in tenant.keys]
            for key_hash in (_stored(key.get_secret_value()) for key in tenant.chat_keys):
                self._known.append((key_hash, Principal("chat", name, chat_key=_key_id(key_hash))))
            for holder, keys in tenant.named_chat_keys.items():
                self._known += [(_stored(k.get_secret_value()), Principal("chat", name, chat_key=holder)) for k in keys]
        self._owner: Principal | None = None
        """What the server's own Unix user may do, if it has no keys."""
        if config.keyless:
            self._owner = Principal("chat" if config.admin_key else "tenant", next(iter(config.tenants)))
            if key := owner_key(config.data_dir):
                self._known.append((_stored(key), self._owner))

    def identify(self, headers: Mapping[str, str], scope: Scope) -> Principal:
        """Find who a request is from. Raises `Unauthorized` or `Forbidden`."""
        found = {name: holder for name in KEY_HEADERS if (holder := self._holder(headers.get(name, "")))}
        if found:
            first = next(iter(found.values()))
            tenant = first.tenant or (self._owner.tenant if self._owner else "")
            return replace(first, tenant=tenant, spent_headers=frozenset(found))
        if self._owner is None:
            shown = any(name in headers for name in KEY_HEADERS)
            problem = "This key is not one of this Memex server's." if shown else "This Memex server needs a key."
            raise Unauthorized(f"{problem} Send it as the bearer token, x-api-key or x-memex-key.")
        if not is_local(headers, scope):
            raise Forbidden("Without keys, Memex answers only programs on this machine that address it as localhost.")
        if peers.can_tell():
            if scope.get("server") and peers.is_own_user(scope["client"], scope["server"]):
                return self._owner
            raise Forbidden(
                "This Memex server has no keys, so it serves only the Unix user who started it. Start one of your own "
                "on another --port, or ask its owner to give its tenants keys."
            )
        if LINKED in scope:  # Only the owner can read a link's id.
            return replace(self._owner, role="chat")
        raise Unauthorized(
            "This Memex server cannot tell which user is calling on this system, so it has made a key. Send what is in "
            f"the file {_OWNER_KEY_FILE} of its data folder as x-memex-key."
        )

    def _holder(self, header: str) -> Principal | None:
        scheme, _, rest = header.strip(" \t").partition(" ")
        key = (rest if scheme.lower() == "bearer" else header).strip(" \t")
        if not key:
            return None
        # Compare every key, so that the time taken does not reveal which one matched.
        shown, holder = hashlib.sha256(key.encode("latin-1", "replace")).digest(), None
        for key_hash, principal in self._known:
            if hmac.compare_digest(key_hash, shown):
                holder = principal
        return holder


def owner_key(data_dir: Path) -> str | None:
    """The key that a keyless server asks for on systems that cannot identify a caller's Unix user.

    It is created at first use. On other systems this returns None.
    """
    if peers.can_tell():
        return None
    path = data_dir / _OWNER_KEY_FILE
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists():
            # Linked into place once it is whole, so that processes which start together all get the same key.
            with tempfile.NamedTemporaryFile("w", dir=data_dir, buffering=1) as new, suppress(FileExistsError):
                new.write(secrets.token_urlsafe(32) + "\n")
                path.hardlink_to(new.name)
        return path.read_text().strip()
    except OSError as error:
        raise ConfigError(f"Cannot keep the server's key in {path}: {error.strerror}.") from None


def dashboard_link(url: str, config: Config) -> str:
    """The link that opens the dashboard of the server at `url` for its owner. It may hold a key, so never log it."""
    key = owner_key(config.data_dir) if config.keyless else None
    return f"{url}/dashboard" + (f"#key={key}" if key else "")


def is_local(headers: Mapping[str, str], scope: Scope) -> bool:
    """Whether a request is from this machine, and not from a page of another site that a browser here has open."""
    host, origin, peer = headers.get("host", "localhost"), headers.get("origin"), (scope.get("client") or ("",))[0]
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return False
    return is_loopback(peer) and is_loopback(name) and origin in (None, f"http://{host}")


def is_loopback(host: str) -> bool:
    """Whether a host name or address can only mean this machine."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower().rstrip(".") == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _stored(key: str) -> bytes:
    if key.startswith("sha256:"):
        return bytes.fromhex(key.removeprefix("sha256:"))
    return hashlib.sha256(key.strip().encode()).digest()


def _key_id(key_hash: bytes) -> str:
    """A name for a chat key that is safe to store and show, since it cannot be used to authenticate."""
    return hashlib.sha256(b"chat key " + key_hash).hexdigest()[:_KEY_ID_CHARS]
