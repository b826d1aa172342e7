"""Who is calling. Authentication never fails open."""

import hashlib
import hmac
import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from memex.config.schema import Config
from memex.errors import Forbidden, Unauthorized

KEY_HEADERS = ("x-memex-key", "authorization", "x-api-key", "api-key")


@dataclass(frozen=True, slots=True)
class Principal:
    """`chat` may only chat, `tenant` also reads and deletes its tenant's data, and `admin` does that for all."""

    role: Literal["chat", "tenant", "admin"]
    tenant: str = ""
    spent_headers: frozenset[str] = frozenset()
    """The headers that held keys of ours, which must not go upstream."""


class Keys:
    """The keys of one configuration, held as hashes."""

    def __init__(self, config: Config, local_key: str) -> None:
        self._keyless = next(iter(config.tenants)) if config.keyless else None
        self._has_admin_key = config.admin_key is not None
        admin = [local_key, *([config.admin_key.get_secret_value()] if config.admin_key else [])]
        self._known = [(_stored(key), Principal("admin")) for key in admin if key]
        for name, tenant in config.tenants.items():
            self._known += [(_stored(key.get_secret_value()), Principal("tenant", name)) for key in tenant.keys]
            self._known += [(_stored(key.get_secret_value()), Principal("chat", name)) for key in tenant.chat_keys]

    def identify(self, headers: Mapping[str, str], peer: str) -> Principal:
        """Find whose key a request shows. Raises `Unauthorized` or `Forbidden`."""
        found = {name: owner for name in KEY_HEADERS if (owner := self._owner(headers.get(name, "")))}
        if found:
            first = next(iter(found.values()))
            return Principal(first.role, first.tenant or self._keyless or "", frozenset(found))
        if self._keyless is None:
            shown = any(name in headers for name in KEY_HEADERS)
            problem = "This key is not one of this Memex server's." if shown else "This Memex server needs a key."
            raise Unauthorized(f"{problem} Send it as the bearer token, x-api-key or x-memex-key.")
        if not is_local(headers, peer):
            raise Forbidden("Without keys, Memex answers only programs on this machine that address it as localhost.")
        return Principal("chat" if self._has_admin_key else "tenant", self._keyless)

    def _owner(self, header: str) -> Principal | None:
        scheme, _, rest = header.strip(" \t").partition(" ")
        key = (rest if scheme.lower() == "bearer" else header).strip(" \t")
        if not key:
            return None
        # Every key is compared, so the time says nothing of which one matched.
        shown, owner = hashlib.sha256(key.encode("latin-1", "replace")).digest(), None
        for digest, principal in self._known:
            if hmac.compare_digest(digest, shown):
                owner = principal
        return owner


def is_local(headers: Mapping[str, str], peer: str) -> bool:
    """Whether a request is from this machine, and not from a page of another site that a browser here has open."""
    host, origin = headers.get("host", "localhost"), headers.get("origin")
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
