"""Which Unix user is at the other end of a loopback connection.

Linux answers that through `sock_diag(7)`, in about 30 microseconds however many sockets are open.
"""

import os
import socket
import struct
import sys
from contextlib import suppress
from functools import cache
from ipaddress import IPv4Address, IPv6Address, ip_address

Address = tuple[str, int]

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_HEADER = struct.Struct("=IHHII")
_QUESTION = struct.Struct("=BBxxI36sIII")
"""`inet_diag_req_v2`: family, protocol, states, the two addresses, interface and cookie."""
_ADDRESSES = struct.Struct("!HH16s16s")
_ANSWER = struct.Struct("=xB62xII")
"""Of `inet_diag_msg`: the socket's state, its owner and its inode."""
_ANY = 0xFFFFFFFF
_LISTENING = 10


def is_own_user(client: Address, server: Address) -> bool:
    """Whether the client's end of this connection is an open socket of the user who runs this process."""
    return (owner := _owner(client, server)) is not None and owner == os.geteuid()


def is_other_users(server: Address) -> bool:
    """Whether it is known that another user listens at this address."""
    return (owner := _owner(server, None)) is not None and owner != os.geteuid()


@cache
def can_tell() -> bool:
    """Whether this system names the owners of sockets. Linux does, except in some sandboxes."""
    with suppress(OSError), socket.create_server(("127.0.0.1", 0)) as probe:
        return _owner(probe.getsockname(), None) is not None
    return False


def _owner(near: Address, far: Address | None) -> int | None:
    """The user who holds the socket at `near` that is connected to `far`, or that listens there if `far` is None."""
    if sys.platform != "linux":
        return None
    try:
        own = _host(near)
        ends = _ADDRESSES.pack(near[1], far[1] if far else 0, own.packed, _host(far).packed if far else b"")
        family = socket.AF_INET if own.version == 4 else socket.AF_INET6
        question = _QUESTION.pack(family, socket.IPPROTO_TCP, _ANY, ends, 0, _ANY, _ANY)
        header = _HEADER.pack(_HEADER.size + _QUESTION.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(header + question)
            answer = kernel.recv(1024)
    except (OSError, ValueError):
        return None
    if _HEADER.unpack_from(answer)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    state, uid, inode = _ANSWER.unpack_from(answer, _HEADER.size)
    # A socket that its program has closed has no inode, and may be reported as root's. And where no connection
    # matches, the kernel answers with whoever listens on that port.
    return int(uid) if inode and (state == _LISTENING) == (far is None) else None


def _host(address: Address) -> IPv4Address | IPv6Address:
    host = ip_address(address[0])
    return getattr(host, "ipv4_mapped", None) or host
