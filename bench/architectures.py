"""Convolutions, recurrent layers and attention, beside the runtimes that convert them."""

import ctypes
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import tfcy
from bench import dense, report, rivals, workloads
from bench.timing import looped, race
from bench.workloads import ordinary

IMAGE = 1, 224, 224, 3
RESNET_MULTIPLY_ADDS = 3_857_973_248  # of its convolutions and its dense layer


def work():
    """Yield a label, a model, its inputs and the lead that is the target, if there is one."""
    yield "small CNN", "small_cnn", {"x": ordinary((1, 28, 28, 1))}, 1.3
    yield "LSTM", "keras_lstm", {"x": ordinary((1, 50, 32))}, 1.3
    yield "transformer encoder", "encoder", {"x": ordinary((1, 64, 256))}, 1.1
    yield "MobileNetV2", "mobilenet", {"x": ordinary(IMAGE)}, 1
    yield "ResNet-50", "resnet", {"x": ordinary(IMAGE)}, 1
    yield "EfficientNetB0", "efficientnet", {"x": ordinary(IMAGE)}, None
    yield "bidirectional GRU", "keras_gru", {"x": ordinary((1, 50, 32))}, None
    yield "small CNN, 64 rows", "small_cnn", {"x": ordinary((64, 28, 28, 1))}, None
    yield "LSTM, 32 rows", "keras_lstm", {"x": ordinary((32, 50, 32))}, None


def _share_of_peak():
    """Race ResNet-50 against as many bare multiply-adds, spread over all cores."""
    library, cores = workloads.CACHE / "peak.so", os.cpu_count()
    flags = "-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"
    subprocess.run(["cc", *flags, workloads.ROOT / "bench" / "peak.c", "-o", library], check=True)
    multiply_add = ctypes.CDLL(library).multiply_add
    multiply_add.argtypes = ctypes.c_long, ctypes.c_float
    model = tfcy.load(workloads.saved_model("resnet"))
    with ThreadPoolExecutor(cores) as pool:

        def at_peak(count):
            shares = [count * RESNET_MULTIPLY_ADDS // cores] * cores
            list(pool.map(multiply_add, shares, [0.5] * cores))

        field = {"peak": at_peak, "tfcy": looped("f(x)", f=model, x=ordinary(IMAGE))}
        result = race(field, turn_seconds=0.1, pause=rivals.PAUSE)
    peak = 2 * RESNET_MULTIPLY_ADDS / result.seconds("peak") / 1e9
    share = result.ratio("peak", "tfcy")
    return f"ResNet-50 runs at {share:.0%} of the cores' peak FMA rate, which is {peak:.0f} GFLOPS."


def section(write):
    table = report.table(dense.HEADER, [dense.measure(*item) for item in work()])
    return f"{table}\n\n{_share_of_peak()}"
