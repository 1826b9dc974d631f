"""The watchdog's sockets: how a rank reaches it, and how it exchanges messages with ranks and other hosts."""

import asyncio
import contextlib
import hashlib
import ipaddress
import os
import socket
import struct
import time
from collections.abc import AsyncIterator

import psutil

from cyclegan_runner._internal.ground.system.processes import start_own
from cyclegan_runner._internal.running.watchdog.messages import Message, parse
from cyclegan_runner.utils.errors import RunError

LINE_LIMIT = 1 << 20


def reach_watchdog(job: str) -> socket.socket:
    """Connects to the job's watchdog on this host. Whichever rank binds the socket first starts the watchdog.

    The socket's address is in Linux's abstract namespace, so no file is left behind.
    """
    address = f"\0cyclegan-runner-{os.getuid()}-{hashlib.sha256(job.encode()).hexdigest()[:20]}"
    for _ in range(100):
        connection = socket.socket(socket.AF_UNIX)
        with socket.socket(socket.AF_UNIX) as listener:
            try:
                listener.bind(address)
            except OSError:
                pass
            else:
                listener.listen(128)
                start_own(f"{__package__}.server:main", fd := listener.fileno(), leaves_tree=True, pass_fds=[fd]).wait()
            if connection.connect_ex(address) == 0 and is_own_user(connection):
                connection.settimeout(2)  # A stuck watchdog must not hold up training.
                return connection
        connection.close()
        time.sleep(0.05)
    raise RunError("cannot reach the watchdog on this host.")


def is_own_user(connection: socket.socket) -> bool:
    """Whether the process at the other end of a Unix socket belongs to this user."""
    _pid, user, _group = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user == os.getuid())


def send(writer: asyncio.StreamWriter, message: Message) -> None:
    if not writer.is_closing():
        writer.write(message.line())


async def received(reader: asyncio.StreamReader, silence: float | None = None) -> AsyncIterator[Message]:
    """Yields messages until the other side closes, sends something else, or says nothing for `silence` seconds."""
    with contextlib.suppress(OSError, ValueError):
        while line := await asyncio.wait_for(reader.readline(), silence):
            yield parse(line)


def own_addresses() -> list[str]:
    """Returns the addresses at which other hosts may find this one, first those of Horovod's interface."""
    preferred = os.environ.get("HOROVOD_GLOO_IFACE")
    interfaces = sorted(psutil.net_if_addrs().items(), key=lambda item: item[0] != preferred)
    found = [
        address.address for _, addresses in interfaces for address in addresses if address.family == socket.AF_INET
    ]
    return sorted(found, key=lambda address: ipaddress.ip_address(address).is_loopback)
