"""Build tfcy with GCC's sanitizers in a temporary folder, and run tests there.

`address` runs the core tests, and those of the routines and of gRPC's fast path, under
AddressSanitizer and UBSan. `thread` runs those of the queues, pools and closing under
ThreadSanitizer. Further arguments replace the tests, and go to pytest.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from copies import CORE_TESTS, build_in_copy, generated_models, run

from tfcy._cpu.program import instruction_sets

_THREADED = (
    "batching/test_batcher",
    "batching/test_streams",
    "run/test_stress",
    "run/test_native",
    "run/test_state_machine",
    "backends/test_contract",
    "backends/test_mixed",
    "backends/test_control_flow",
)
# These reach the routines that parse bytes or index by values.
_ROUTINES = (
    *("test_endless_work", "numbers/test_linear_algebra"),
    *(f"rearranging/test_{name}" for name in ("measured_sizes", "orderings", "scatters")),
    *(f"signals/test_{name}" for name in ("audio", "fourier")),
    *(f"sparse/test_{name}" for name in ("examples", "ragged", "segments", "sparse")),
    *(f"text/test_{name}" for name in ("decoding", "hashing", "numerals", "regexes")),
    *(f"text/test_{name}" for name in ("strings", "unicode")),
    *(f"vision/test_{name}" for name in ("resizing", "suppression")),
)
_AUDIO = "tests/compiler/rules/signals/test_audio.py"
_WHOLE_MODELS = ("test_keyword_spotters", "test_tf_signal")  # slow, and no more telling
SANITIZERS = {
    "address": {
        "flags": "-fsanitize=address,undefined -fno-sanitize-recover=all -fno-wrapv",
        "library": "libasan.so",
        "marker": b"__asan_report_load",
        "tests": [
            *CORE_TESTS,
            "tests/serving/protocols/rpc",
            *(f"tests/compiler/rules/{name}.py" for name in _ROUTINES),
            *(f"--deselect={_AUDIO}::{name}" for name in _WHOLE_MODELS),
        ],
    },
    "thread": {
        "flags": "-fsanitize=thread",
        "library": "libtsan.so",
        "marker": b"__tsan_read",
        "tests": [f"tests/{name}.py" for name in _THREADED],
    },
}
# libtensorflow orders its threads with atomics that are not instrumented, so its allocations and
# copies, and its calls of tfcy's deallocators, would look like races.
_SUPPRESSIONS = "".join(f"{kind}:libtensorflow_\n" for kind in ("race", "mutex", "deadlock"))
_THREAD_OPTIONS = "ignore_interceptors_accesses=1:report_thread_leaks=0:report_signal_unsafe=0"


def compilers_library(name):
    return subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=SANITIZERS)
    arguments, for_pytest = parser.parse_known_args()
    sanitizer = SANITIZERS[arguments.kind]
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        flags = f"-O1 -g1 -fno-omit-frame-pointer {sanitizer['flags']}"
        if "avx512" not in instruction_sets():
            flags += " -DTFCY_EMULATE_AVX512"
        build_in_copy(tree := scratch / "tree", CC="gcc", CFLAGS=flags, LDFLAGS=sanitizer["flags"])
        if sanitizer["marker"] not in next(tree.glob("tfcy/_run/plan.*.so")).read_bytes():
            sys.exit("the build is not instrumented")
        (scratch / "suppressions").write_text(_SUPPRESSIONS)
        # Without libstdc++, they cannot intercept the exceptions that TensorFlow throws.
        preloaded = [compilers_library(sanitizer["library"]), "libstdc++.so.6"]
        if arguments.kind == "thread":
            preloaded.append(str(scratch / "semaphores.so"))
            run("gcc", "-shared", "-fPIC", "tools/semaphores.c", "-o", preloaded[-1])
        # A report goes to a file, since pytest would swallow it, as it would one from a child.
        log = f"log_path={scratch / 'report'}"
        try:
            run(
                *("setarch", "--addr-no-randomize"),  # the sanitizers need fixed address ranges
                "env",
                f"LD_PRELOAD={' '.join(preloaded)}",
                *(sys.executable, "-m", "pytest", "-q", "-n", "auto", "-m", "not watches_memory"),
                *(for_pytest or sanitizer["tests"]),
                cwd=tree,
                TFCY_TEST_CACHE=generated_models(scratch),
                PYTHONMALLOC="malloc",
                # With oneDNN, large tensors come from a pool, which hides that they were freed.
                TF_ENABLE_ONEDNN_OPTS=os.environ.get("TF_ENABLE_ONEDNN_OPTS", "0"),
                # Python and TensorFlow free little at exit. The tests count tfcy's own handles.
                ASAN_OPTIONS=f"detect_leaks=0:allocator_may_return_null=1:{log}",
                UBSAN_OPTIONS=f"print_stacktrace=1:{log}",
                TSAN_OPTIONS=f"suppressions={scratch / 'suppressions'}:{_THREAD_OPTIONS}:{log}",
            )
        finally:
            reports = [file.read_text(errors="replace") for file in scratch.glob("report.*")]
            faults = [text for text in reports if "SUMMARY" in text or "runtime error" in text]
            print(*faults, f"{len(faults)} process(es) had a sanitizer's report", sep="\n")
        sys.exit(bool(faults))


main()
