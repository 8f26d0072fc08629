"""Convolutions, recurrent layers and attention, beside the runtimes that convert them."""

from bench import dense, report
from bench.workloads import ordinary

IMAGE = 1, 224, 224, 3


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


def section(write):
    return report.table(dense.HEADER, [dense.measure(*item) for item in work()])
