"""Folds the batch normalization after a frozen convolution into it.

Keras 3 exports a multiplication and an addition. TensorFlow's optimizer moves the first only into a
plain convolution, and fuses the second and the activation only if it is a `BiasAdd`. This changes
the structure alone, and leaves the arithmetic on constants to that optimizer.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from tfcy import dtypes
from tfcy._ir import graph_def as _graph_def
from tfcy._ir.names import producer_name
from tfcy._ir.passes.editing import Editor

_FLOAT, _INT32 = dtypes._CODES["float32"], dtypes._CODES["int32"]
_ADDS = ("Add", "AddV2")
_ELEMENTWISE = ("Identity", "Rsqrt", "Sqrt", "Sub", "Mul", "RealDiv", *_ADDS)
_DEPTHWISE = "DepthwiseConv2dNative"
_MAX_DEPTH = 32

_Shape = tuple[int, ...]


def fold_batch_norm(graph_def: Any, entry_points: Iterable[str]) -> None:
    if any(node.op == "Switch" for node in graph_def.node):
        return  # in TensorFlow 1's control flow, a new constant would be in the wrong frame
    folder = _Folder(graph_def, entry_points)
    for node in list(graph_def.node):
        if node.op == "Mul":
            folder.scale_filter(node)
    for node in graph_def.node:
        if node.op in _ADDS:
            folder.make_bias(node)


class _Folder:
    def __init__(self, graph_def: Any, entry_points: Iterable[str]) -> None:
        self._nodes = {node.name: node for node in graph_def.node}
        self._editor = Editor(graph_def)
        # An entry point may be fed, so it is neither a constant nor a step to leave out.
        self._pinned = set(map(producer_name, entry_points))
        self._users = Counter(producer_name(x) for node in graph_def.node for x in node.input)
        self._shapes: dict[str, _Shape | None] = {}
        self._channels: dict[str, int] = {}  # of convolutions' results, scaled or not
        for node in graph_def.node:
            if node.op in ("Conv2D", _DEPTHWISE) and node.name not in self._pinned:
                shape = self._constant_shape(node.input[1])
                is_last = _graph_def.attr_of(node, "data_format").s in (b"", b"NHWC")
                if is_last and shape is not None and len(shape) == 4:
                    self._channels[node.name] = shape[3] * (1 if node.op == "Conv2D" else shape[2])

    def scale_filter(self, product: Any) -> None:
        if (operands := self._per_channel(product)) is None:
            return
        convolution, scale = operands
        if product.name not in self._pinned:
            self._channels[product.name] = self._channels[convolution.name]
        if convolution.op != _DEPTHWISE or self._users[convolution.name] != 1:
            return
        name, (images, kernel, *controls) = product.name, convolution.input
        if (kernel_shape := self._constant_shape(kernel)) is None:  # it is scaled already
            return
        shape = self._editor.add_constant(f"{name}/shape", np.array(kernel_shape[2:], np.int32))
        scale = self._editor.add(
            f"{name}/scale", "Reshape", [scale, shape], T=_FLOAT, Tshape=_INT32
        )
        kernel = self._editor.add(f"{name}/filter", "Mul", [kernel, scale.name], T=_FLOAT)
        inputs = [images, kernel.name, *controls, *product.input[2:]]
        product.CopyFrom(convolution)
        product.name, product.input[:] = name, inputs

    def make_bias(self, total: Any) -> None:
        if (operands := self._per_channel(total)) is not None:
            total.op, total.input[:2] = "BiasAdd", [operands[0].name, operands[1]]

    def _per_channel(self, node: Any) -> tuple[Any, Any] | None:
        """Return the convolution and the constant vector that are a node's operands, if so."""
        for result, vector in (node.input[:2], node.input[:2][::-1]):
            channels = self._channels.get(producer_name(result))
            if channels is not None and self._constant_shape(vector) == (channels,):
                return self._nodes[producer_name(result)], vector
        return None

    def _constant_shape(self, tensor: str, depth: int = 0) -> _Shape | None:
        """Return None unless `tensor` is computed from float32 constants alone."""
        name = producer_name(tensor)
        node = self._nodes.get(name)
        if node is None or name in self._pinned or depth > _MAX_DEPTH:
            return None
        if name not in self._shapes:
            shape = None
            if node.op == "Const" and node.attr["dtype"].type == _FLOAT:
                shape = tuple(dim.size for dim in node.attr["value"].tensor.tensor_shape.dim)
            elif node.op in _ELEMENTWISE:
                operands = (x for x in node.input if not x.startswith("^"))
                shapes = {self._constant_shape(x, depth + 1) for x in operands}
                shape = None if len(shapes - {()}) > 1 else next(iter(shapes - {()}), ())
            self._shapes[name] = shape
        return self._shapes[name]
