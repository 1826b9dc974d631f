"""The watchdog's end of its connections: to its ranks, and to other hosts."""

import asyncio
import contextlib
import ipaddress
import os
import socket
from collections.abc import AsyncIterator

import psutil

from cyclegan_runner._internal.running.watchdog.messages import Message, parse

LINE_LIMIT = 1 << 20


def send(writer: asyncio.StreamWriter, message: Message) -> None:
    if not writer.is_closing():
        writer.write(message.line())


async def received(reader: asyncio.StreamReader, silence: float | None = None) -> AsyncIterator[Message]:
    """Yields messages until the other side closes, sends something else, or says nothing for `silence` seconds."""
    with contextlib.suppress(OSError, ValueError):
        while line := await asyncio.wait_for(reader.readline(), silence):
            yield parse(line)


def own_addresses() -> list[str]:
    """Where other hosts may find this one: first on the interface that Horovod uses."""
    preferred = os.environ.get("HOROVOD_GLOO_IFACE")
    interfaces = sorted(psutil.net_if_addrs().items(), key=lambda item: item[0] != preferred)
    found = [
        address.address for _, addresses in interfaces for address in addresses if address.family == socket.AF_INET
    ]
    return sorted(found, key=lambda address: ipaddress.ip_address(address).is_loopback)
