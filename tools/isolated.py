"""Run a command where only loopback exists, with the cluster engines' reporting turned off.

    python tools/isolated.py python examples/clusters/ray_data.py

The command also gets a process namespace, so whatever it starts ends with it. Linux only.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

INSIDE = "--inside"
SET_INTERFACE_FLAGS, UP = 0x8914, 1
SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this makes Ray use loopback
    "RAY_ADDRESS": "local",
    "SPARK_LOCAL_IP": "127.0.0.1",
    "SPARK_LOCAL_HOSTNAME": "localhost",
    "PYSPARK_PYTHON": sys.executable,
}


def run_inside(command):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("the network namespace has more than loopback")
    with socket.socket() as control:
        fcntl.ioctl(control, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # Without this file, Ray asks the clouds' metadata servers even when it reports nothing.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        inherited = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        variables = {**inherited, **SETTINGS, "HOME": home, "RAY_TMPDIR": home}
        return subprocess.run(command, env=variables).returncode


if __name__ == "__main__":
    if sys.argv[1:2] == [INSIDE]:
        sys.exit(run_inside(sys.argv[2:]))
    namespaces = ["--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
    os.execvp("unshare", ["unshare", *namespaces, sys.executable, __file__, INSIDE, *sys.argv[1:]])
