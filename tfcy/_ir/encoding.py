"""Writes a graph as a binary GraphDef, without a second copy of its large constants."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfcy import dtypes, protos, specs
from tfcy._ir.constant import Constant
from tfcy._ir.graph import Graph
from tfcy._ir.node import Node, is_large

# The numbers of the fields on the way from a GraphDef to a constant's bytes.
_NODE, _ATTR, _MAP_KEY, _MAP_VALUE, _TENSOR, _CONTENT = 1, 5, 1, 2, 8, 4


def encode(graph: Graph) -> Iterator[Any]:
    """Yield the GraphDef in pieces. Protobuf reads messages that follow each other as one."""
    for node in graph:
        if is_large(node) and isinstance(node.attr("value"), Constant):
            yield _before_elements(graph, node)
            yield np.ascontiguousarray(node.constant.read()).reshape(-1).view(np.uint8)
        else:
            yield _enclose(_NODE, graph.node_def(node).SerializeToString(deterministic=True))
    yield graph.without_nodes().SerializeToString(deterministic=True)


def encoded_bytes(graph: Graph) -> int:
    """Return a little more than the size of the GraphDef, without reading any constant."""
    total: int = graph.without_nodes().ByteSize()
    for node in graph:
        total += 64 + len(node.name) + sum(len(other.name) + 16 for other in node.predecessors())
        if node.proto is not None:
            total += node.proto.ByteSize()
        for attr in filter(None, node.changed_attrs.values()):
            total += 64 + (attr.encoded_bytes() if isinstance(attr, Constant) else attr.ByteSize())
    return total


def _before_elements(graph: Graph, node: Node) -> bytes:
    """Return the encoded node of a constant, up to the point where its elements begin."""
    constant = node.constant
    bare = node.copy(node.name)
    bare.drop_attrs("value")
    tensor = protos.TensorProto(dtype=dtypes._to_code(constant.dtype))
    specs.shape_to_proto(constant.shape, tensor.tensor_shape)
    size = constant.nbytes
    start = tensor.SerializeToString() + _enclose(_CONTENT, b"", size)
    start = _enclose(_MAP_VALUE, _enclose(_TENSOR, start, size), size)
    start = _enclose(_ATTR, _enclose(_MAP_KEY, b"value") + start, size)
    return _enclose(_NODE, graph.node_def(bare).SerializeToString(deterministic=True) + start, size)


def _enclose(field: int, start: bytes, following: int = 0) -> bytes:
    """Encode a length-delimited field that holds `start` and then `following` more bytes."""
    length = len(start) + following
    header = [field << 3 | 2]
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length]) + start
