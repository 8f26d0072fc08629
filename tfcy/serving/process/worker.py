"""The entry point of a worker, which is one of several processes that share the ports."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from typing import Any

from tfcy._cpu.linking import share_weights_with
from tfcy.errors import OpError
from tfcy.serving import logs
from tfcy.serving.process import listening
from tfcy.serving.process.channel import Channel
from tfcy.serving.process.launch import Launch
from tfcy.serving.process.shared_weights import WeightSharer
from tfcy.serving.process.stopping import Stop


def main(descriptor: int, weight_file: int) -> int:
    """Serve, and return the exit status. `descriptor` is the channel to the supervisor."""
    with Stop(is_worker=True) as stop:
        return _serve(descriptor, weight_file, stop)


def _serve(descriptor: int, weight_file: int, stop: Stop) -> int:
    functions: dict[str, Callable[..., Any]] = {}
    channel = Channel(descriptor, functions, on_end=lambda: os.kill(os.getpid(), signal.SIGTERM))
    launch: Launch = channel.call("launch").result()
    logs.configure(launch.log_format, launch.log_level)
    share_weights_with(WeightSharer(weight_file, channel))
    try:
        with launch.load() as server:
            functions.update(
                snapshot=server._metrics.snapshot, configure=server._repository.configure
            )
            server._metrics.gather = lambda: channel.call("gather").result()
            server._reload = lambda configs: channel.call("reload", configs).result()
            channel.call("loaded").result()
            listening.listen(server, launch.ports, stop)
    except OpError as error:
        channel.call("failed", error).exception()
        return 1
    return 0
