"""Rules for raw bytes, Base64 and CSV.

Limits: Raw bytes are not decoded to bools.
"""

from __future__ import annotations

from tfcy._compiler.builder import Builder
from tfcy._compiler.primitives.routine import Found
from tfcy._compiler.rules.table import dtype_attr, expect, measured_size, rule, verify
from tfcy._compiler.rules.text.operands import for_each
from tfcy._compiler.values import BOOL, STRING, DType
from tfcy._ir.node import Node, Value
from tfcy._ir.symbols import floordiv, product


def _raw_format(node: Node) -> tuple[DType, int]:
    """Return the dtype of the result, and the length of the runs of bytes that are reversed."""
    dtype = dtype_attr(node, "out_type")
    expect(dtype != BOOL, "its bools may hold any byte")
    part_size = dtype.itemsize // (2 if dtype.kind == "c" else 1)
    return dtype, 1 if node.attr("little_endian").b else part_size


@rule("DecodeRaw")
def _decode_raw(b: Builder, node: Node, x: Value) -> Value:
    dtype, unit = _raw_format(node)
    return b.invoke("decode_raw_bytes", [x], [(dtype, (*x.shape, Found()))], [unit])[0]


@rule("DecodePaddedRaw")
def _decode_padded(b: Builder, node: Node, x: Value, length: Value) -> Value:
    dtype, unit = _raw_format(node)
    verify(not length.shape, "fixed_length must be scalar, got shape {}", length.shape)
    size = measured_size(b, length)
    b.require(size, 1, "fixed_length ({}) must be greater than zero")
    width = floordiv(size, dtype.itemsize)
    b.require(
        width * dtype.itemsize, size, "fixed_length ({1}) must be a multiple of an item's size"
    )
    return b.invoke("decode_padded_bytes", [x], [(dtype, (*x.shape, width))], [unit], False)[0]


@rule("EncodeBase64")
def _encode_base64(b: Builder, node: Node, x: Value) -> Value:
    return for_each(b, "encode_base64", [x], STRING, [node.attr("pad").b])


@rule("DecodeBase64")
def _decode_base64(b: Builder, node: Node, x: Value) -> Value:
    return for_each(b, "decode_base64", [x], STRING, can_fail=True)


@rule("DecodeCSV")
def _decode_csv(b: Builder, node: Node, records: Value, *defaults: Value) -> list[Value]:
    delimiter, selected = node.attr("field_delim").s, list(node.attr("select_cols").list.i)
    expect(len(delimiter) == 1, "its field_delim is not one byte")
    is_sorted = selected == sorted(set(selected)) and min(selected, default=0) >= 0
    expect(is_sorted and len(selected) in (0, len(defaults)), "its select_cols do not fit")
    for default in defaults:
        verify(len(default.shape) <= 1, "Each record default should be at most rank 1")
        b.require(1, product(default.shape), "There should only be 1 default per field, not {1}")
    inputs = [records, b.strings(node.attr("na_value").s), *defaults]
    parameters = [delimiter[0], node.attr("use_quote_delim").b, *selected]
    return b.invoke("decode_csv", inputs, [(x.dtype, records.shape) for x in defaults], parameters)
