"""Compile an op library, then use its op at once and in a graph. It needs a C++ compiler."""

import subprocess
import tempfile
from pathlib import Path

import tfcy

wheel = Path(tfcy.runtime_info().path).parent
with tempfile.TemporaryDirectory() as folder:
    library = Path(folder, "zero_out.so")
    subprocess.run(
        [
            *("c++", "-std=c++17", "-shared", "-fPIC", "-DNDEBUG", "-DEIGEN_MAX_ALIGN_BYTES=64"),
            *("-isystem", wheel / "include", Path(__file__).with_name("zero_out.cc")),
            *(wheel / "libtensorflow_framework.so.2", "-o", library),
        ],
        check=True,
    )
    ops = tfcy.load_op_library(library)

print("at once:", ops.zero_out([[1, 2], [3, 4]]).numpy().tolist())

graph = tfcy.Graph()
[x] = graph.add_op("Placeholder", [], {"dtype": "float32", "shape": [3]}, "x").outputs
y = ops.zero_out(x, keep=2)
with tfcy.Session(graph) as session:
    print("in a graph:", session.run(y, {x: [5, 6, 7]}).tolist())
