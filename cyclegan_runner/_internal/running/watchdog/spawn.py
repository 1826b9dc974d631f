"""Finds this host's watchdog for a job, or starts it."""

import hashlib
import os
import socket
import struct
import subprocess
import sys
import time

from cyclegan_runner._internal.ground.system.project import PACKAGE
from cyclegan_runner.utils.errors import RunError

# It forks once more, so that no launcher finds it among a rank's descendants.
_PROGRAM = """
import os, sys
if os.fork() == 0:
    if sys.argv[1] not in sys.path:
        sys.path.insert(0, sys.argv[1])
    from cyclegan_runner._internal.running.watchdog.server import main
    main(int(sys.argv[2]))
"""


def reach_watchdog(job: str) -> socket.socket:
    """Connects to the job's watchdog on this host. The first rank to bind its socket starts it.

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
                _start(listener.fileno())
            if connection.connect_ex(address) == 0 and is_own_user(connection):
                connection.settimeout(2)  # A stuck watchdog must not hold up training.
                return connection
        connection.close()
        time.sleep(0.05)
    raise RunError("cannot reach the watchdog on this host.")


def is_own_user(connection: socket.socket) -> bool:
    _pid, user, _group = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user == os.getuid())


def _start(listener: int) -> None:
    nowhere = subprocess.DEVNULL  # A launcher waits for whoever holds its pipes.
    subprocess.run(
        [sys.executable, "-P", "-c", _PROGRAM, str(PACKAGE.parent), str(listener)],
        pass_fds=[listener],
        start_new_session=True,
        stdin=nowhere,
        stdout=nowhere,
        stderr=nowhere,
        check=True,
    )
