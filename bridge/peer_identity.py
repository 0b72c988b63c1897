"""Finds the OS user at the other end of a loopback TCP connection."""

import contextlib
import ipaddress
import os
import socket
import struct
import sys
from typing import Any

import psutil

OWN_USER_ID: int = os.geteuid() if hasattr(os, "geteuid") else 0

# Linux's sock_diag(7).
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_ALL_BITS = 0xFFFFFFFF
_REQUEST = struct.Struct("=IHH8xBB2xI2s2s16s16s4xII")
_RESPONSE = struct.Struct("=4xH10x4x2s2s44x12xII")

SocketAddress = tuple[Any, ...]


def find_peer_user_id(peer: SocketAddress, local: SocketAddress) -> int | None:
    """Return the user that owns the socket connected from `peer` to `local`, or None if unknown.

    Outside Linux this scans processes, so it may block, and it identifies only `OWN_USER_ID`.
    """
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # sandboxes may lack sock_diag
            return query_socket_owner(peer, local)
    return OWN_USER_ID if is_own_connection(peer, local) else None


def query_socket_owner(peer: SocketAddress, local: SocketAddress) -> int | None:
    """Ask the Linux kernel. Raises OSError if it does not report the socket."""
    source = ipaddress.ip_address(peer[0])
    destination = ipaddress.ip_address(local[0])
    ports = peer[1].to_bytes(2), local[1].to_bytes(2)
    request = _REQUEST.pack(
        *(_REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST),
        *(socket.AF_INET if source.version == 4 else socket.AF_INET6, socket.IPPROTO_TCP),
        *(_ALL_BITS, *ports, source.packed, destination.packed, _ALL_BITS, _ALL_BITS),
    )
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as netlink:
        netlink.settimeout(1.0)
        netlink.send(request)
        response = netlink.recv(4096).ljust(_RESPONSE.size, b"\0")
    message_type, *found_ports, user_id, inode = _RESPONSE.unpack_from(response)
    if message_type != _SOCK_DIAG_BY_FAMILY:
        raise OSError(f"sock_diag has no socket from port {peer[1]} to port {local[1]}")
    # A closed socket has no inode and reports user 0; a lookup may also match a listener.
    return user_id if inode and tuple(found_ports) == ports else None


def is_own_connection(peer: SocketAddress, local: SocketAddress) -> bool:
    """Return whether a process of this OS user holds the socket from `peer` to `local`."""
    own_name = psutil.Process().username()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.username() == own_name and any(
                (connection.laddr, connection.raddr) == (peer[:2], local[:2])
                for connection in process.net_connections("tcp")
            ):
                return True
    return False
