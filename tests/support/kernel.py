"""A real Jupyter kernel, in the environment of a given Python."""

import contextlib
import os
from dataclasses import dataclass, field

from jupyter_client import KernelManager


def manager_for(python):
    manager = KernelManager()
    manager.kernel_spec.argv = [str(python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    return manager


def users_environment():
    return {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}


@dataclass
class Cell:
    text: str = ""
    displays: list = field(default_factory=list)  # The data of each output, and of each update to one.
    error: str | None = None


class Kernel:
    def __init__(self, manager, client):
        self.manager, self._client = manager, client

    def start(self, code):
        self._client.execute(code, stop_on_error=False)

    def finish(self):
        """Waits for the cell that was started."""
        cell, began = Cell(), False
        while True:
            message = self._client.get_iopub_msg(timeout=200)
            content = message["content"]
            began = began or message["msg_type"] == "execute_input"
            if began and content.get("execution_state") == "idle":
                return cell
            cell.text += content.get("text", "")
            cell.displays += [content["data"]] if "data" in content else []
            if "ename" in content:
                cell.error = f"{content['ename']}: {content['evalue']}"

    def run(self, code):
        self.start(code)
        return self.finish()


@contextlib.contextmanager
def kernel_of(python, cwd):
    manager = manager_for(python)
    manager.start_kernel(cwd=str(cwd), env=users_environment())
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(60)
        yield Kernel(manager, client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
