"""`Template`, a process that has imported a worker's modules, and forks each worker.

The workers then share the memory of those modules. The supervisor cannot fork them itself, since it
has threads. The template loads no model, and starts neither gRPC nor granian.
"""

from __future__ import annotations

import ctypes
import gc
import importlib
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36
_PID_BYTES = 4
_FORK_SECONDS = 60  # The first fork waits for the imports.
_MODULES = (  # those that a worker would otherwise import only as it loads a model
    "tfcy.models.loading.reading",
    "tfcy.models.standalone.drafting",
    "tfcy._compiler.pipeline",
    "tfcy._run.judging",
)
_START = """
import signal, sys
# The supervisor ends the template. A worker takes these signals once it has handlers for them.
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
sys.path[:] = sys.argv[3:]  # It must find tfcy where the main process did.
from tfcy.serving.process import template, worker
sys.exit(worker.main(template.fork_on_request(int(sys.argv[1])), int(sys.argv[2])))
"""


class Child:
    """A forked worker. Its `status` is None until `poll` or `wait` has seen it end."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.status: int | None = None

    def poll(self) -> int | None:
        return self.wait(os.WNOHANG)

    def wait(self, flags: int = 0) -> int | None:
        if self.status is None and (ended := os.waitpid(self.pid, flags))[0]:
            self.status = os.waitstatus_to_exitcode(ended[1])
        return self.status

    def send_signal(self, number: int) -> None:
        if self.status is None:  # Afterwards, its number may be another process's.
            os.kill(self.pid, number)


class Template:
    """The supervisor's side. Each worker inherits the descriptor `weight_file`."""

    def __init__(self, weight_file: int) -> None:
        self._weight_file = weight_file
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        # Each worker's parent ends at once, and this makes the worker a child of this process.
        arguments = map(ctypes.c_ulong, (1, 0, 0, 0))
        if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, *arguments):
            raise OSError(ctypes.get_errno(), "the main process cannot adopt its workers")
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, no child can be awaited.

    def fork(self, channel: socket.socket) -> Child:
        """Start a worker with its end of a channel, or raise `OSError`."""
        if self._running is not None and self._running[0].poll() is not None:
            self.close()
        _, requests = self._running or self._start()
        try:
            socket.send_fds(requests, [b"."], [channel.fileno()])
            if not (pid := int.from_bytes(requests.recv(_PID_BYTES), "little")):
                raise ChildProcessError("the process that forks the workers has failed")
        except OSError:
            self.close()
            raise
        return Child(pid)

    def close(self) -> None:
        if self._running is not None:
            (process, requests), self._running = self._running, None
            requests.close()
            process.kill()
            process.wait()

    def _start(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        ours, theirs = socket.socketpair()
        ours.settimeout(_FORK_SECONDS)
        descriptors = theirs.fileno(), self._weight_file
        command = [sys.executable, "-c", _START, *map(str, descriptors), *sys.path]
        with theirs:
            process = subprocess.Popen(command, pass_fds=descriptors, stdin=subprocess.DEVNULL)
        self._running = process, ours
        return self._running


def fork_on_request(descriptor: int) -> int:
    """Fork a worker for each request. This returns only in a worker, with its channel."""
    for name in _MODULES:
        importlib.import_module(name)
    gc.collect()
    gc.freeze()  # A collection would write to every object, and so copy its page.
    with socket.socket(fileno=descriptor) as requests, suppress(ConnectionError):
        while channels := socket.recv_fds(requests, 1, 1)[1]:
            if (pid := _fork_orphan()) is None:
                return channels[0]
            os.close(channels[0])
            requests.sendall(pid)
    sys.exit(0)


def _fork_orphan() -> bytes | None:
    """Fork a process whose parent has ended. Return its number, as bytes, and None in itself."""
    reader, writer = os.pipe()
    try:
        if parent := os.fork():
            has_forked = os.waitpid(parent, 0)[1] == 0
            return os.read(reader, _PID_BYTES) if has_forked else bytes(_PID_BYTES)
        try:
            pid = os.fork()
        except OSError:
            os._exit(1)
        if pid:
            os.write(writer, pid.to_bytes(_PID_BYTES, "little"))
            os._exit(0)
        return None
    finally:
        os.close(reader)
        os.close(writer)
