"""The workers of `gunicorn --preload` use the model that the master has loaded."""

import http.client
import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pytest

from tests.standalone.processes import images
from tests.standalone.sharing import maps_tensorflow, own_megabytes, write_dense_model
from tests.support import DIGITS, ROOT, wait_for

WORKERS = 3


@contextmanager
def checked_workers(model, folder, **inputs):
    """Start gunicorn, and yield its workers once each has given the master's answer."""
    np.savez(folder / "inputs.npz", **inputs)
    variables = {"MODEL": str(model), "INPUTS": str(folder / "inputs.npz"), "HOME": str(folder)}
    listener = socket.create_server(("127.0.0.1", 0))
    command = [sys.executable, "-m", "gunicorn", "--preload", f"--workers={WORKERS}"]
    command += [f"--bind=fd://{listener.fileno()}", "tests.standalone.gunicorn_app:app"]
    address, workers = listener.getsockname(), set()
    with listener:
        master = subprocess.Popen(
            command, cwd=ROOT, env=os.environ | variables, pass_fds=[listener.fileno()]
        )

    def ask(_):
        with closing(http.client.HTTPConnection(*address, timeout=60)) as connection:
            connection.request("GET", "/")
            answer = json.load(connection.getresponse())
        assert (answer["own"], answer["loaded_by"]) == (answer["parents"], master.pid)
        return answer["pid"]

    def all_have_answered():
        with ThreadPoolExecutor(2 * WORKERS) as pool:
            workers.update(pool.map(ask, range(4 * WORKERS)))
        return len(workers) >= WORKERS

    with master:
        try:
            wait_for(all_have_answered)
            assert len(workers) == WORKERS
            assert not any(map(maps_tensorflow, [master.pid, *workers]))
            yield workers
        finally:
            master.terminate()
    assert master.returncode == 0


def test_the_workers_give_the_masters_answers(tmp_path):
    with checked_workers(DIGITS, tmp_path, image=images(20_000)) as workers:
        assert os.getpid() not in workers


@pytest.mark.watches_memory
def test_the_workers_share_the_masters_weights(tmp_path):
    x, _ = write_dense_model(tmp_path / "model.pb")
    with checked_workers(tmp_path / "model.pb", tmp_path, x=x) as workers:
        assert max(map(own_megabytes, workers)) < 50
