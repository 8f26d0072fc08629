"""From a new process to its first result."""

import statistics
import subprocess
import sys
import time

from bench import workloads
from bench.report import Row, faster
from bench.timing import Race

ROUNDS = 5
_REPORT = """
print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line), flush=True)
"""
_PROGRAMS = {
    "tfcy": """
import sys, numpy as np, tfcy
tfcy.load(sys.argv[1])(x=np.ones((1, 32), np.float32))
""",
    "TensorFlow": """
import sys, numpy as np, tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
model.signatures["serving_default"](x=tf.constant(np.ones((1, 32), np.float32)))
""",
}


def in_new_process(program, *arguments):
    """Return the seconds until `program` is done, and the process's peak memory in MB."""
    start = time.perf_counter()
    command = [sys.executable, "-c", program + _REPORT, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        kibibytes = int(process.stdout.readline())
        return time.perf_counter() - start, kibibytes * 1024 / 1e6


def rows():
    path = workloads.saved_model("small")
    seconds, memory = ({name: [] for name in _PROGRAMS} for _ in range(2))
    for _ in range(ROUNDS):
        for name, program in _PROGRAMS.items():
            elapsed, peak = in_new_process(program, path)
            seconds[name].append(elapsed)
            memory[name].append(peak)
    yield faster("new process to first result", Race(seconds), "tfcy", "TensorFlow", 5)
    ours, theirs = (statistics.median(memory[name]) for name in _PROGRAMS)
    yield Row(
        "peak memory of that process",
        f"{ours:.0f} MB",
        f"TensorFlow: {theirs:.0f} MB",
        f"{ours / theirs:.2f}× the memory",
        "at most 0.75×",
        ours / theirs <= 0.75,
    )
