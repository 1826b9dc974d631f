"""Finds this host's watchdog for a job, or starts it."""

import hashlib
import os
import socket
import struct
import time

from cyclegan_runner._internal.ground.system.processes import start_own
from cyclegan_runner.utils.errors import RunError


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
    _pid, user, _group = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user == os.getuid())
