"""The parts of the Open Inference Protocol (KServe V2) that HTTP and gRPC share."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import tfcy
from tfcy import dtypes
from tfcy._messages import list_names
from tfcy._values import composite
from tfcy._values.convert import storage_dtype
from tfcy.errors import InvalidArgumentError, OpError, UnimplementedError, _in_context
from tfcy.serving.budget import Reservation
from tfcy.serving.protocols import tensors, wire
from tfcy.serving.protocols.request import Request
from tfcy.serving.repository.repository import Repository
from tfcy.serving.repository.servable import Servable
from tfcy.specs import TensorSpec

Array = np.ndarray[Any, Any]

DTYPES = {
    "BOOL": "bool",
    "BYTES": "string",
    "BF16": "bfloat16",
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{
        f"{kind.upper()}{bits}": f"{kind}{bits}"
        for kind in ("int", "uint")
        for bits in (8, 16, 32, 64)
    },
}
_DATATYPES = {name: datatype for datatype, name in DTYPES.items()}
_LENGTH = struct.Struct("<I")
# Triton's extensions that would change what a request means.
_UNSUPPORTED = ("classification", "shared_memory_region", "sequence_id")
_SEQUENCE_FLAGS = ("sequence_start", "sequence_end")
_STRING_BYTES_AT_ONCE = 1 << 20


class Input(NamedTuple):
    """One input of a request, before it is decoded."""

    name: str
    datatype: Any
    shape: Sequence[int]
    raw: Any
    """Its bytes, or None if `read_values` gives its elements."""
    read_values: Callable[[np.dtype[Any]], Array] | None


def server_metadata() -> dict[str, Any]:
    extensions = ["binary_tensor_data", "model_configuration", "model_repository", "statistics"]
    return {"name": "tfcy", "version": tfcy.__version__, "extensions": extensions}


def is_ready(repository: Repository, name: str, version: int | None) -> bool:
    served = repository.models.get(name)
    if served is None or repository.is_stopping:
        return False
    return bool(served.versions) if version is None else version in served.versions


def model_metadata(
    repository: Repository, servable: Servable, version: int | None
) -> dict[str, Any]:
    served, signature = repository.models.get(servable.name), servable.signature("")
    versions = [servable.version] if served is None or version is not None else served.versions
    return {
        "name": servable.name,
        "versions": list(map(str, sorted(versions))),
        "platform": "tensorflow_savedmodel",
        "inputs": list(describe(signature.inputs)),
        "outputs": list(describe(signature.outputs)),
    }


def describe(specs: Mapping[str, TensorSpec]) -> Iterator[dict[str, Any]]:
    for name, spec in composite.spread_parts({k: _parts(v) for k, v in specs.items()}).items():
        sizes = (None,) if spec.shape is None else spec.shape
        shape = [-1 if size is None else size for size in sizes]
        datatype = _DATATYPES.get(dtypes._name(storage_dtype(spec.dtype)), dtypes._name(spec.dtype))
        yield {"name": name, "datatype": datatype, "shape": shape}


def _parts(spec: TensorSpec) -> Any:
    """Return the specs of the dense tensors of which a sparse or a ragged value consists."""
    rank = None if spec.shape is None else len(spec.shape)
    if isinstance(spec, composite.SparseSpec):
        indices, sizes = TensorSpec([None, rank], "int64"), TensorSpec([rank], "int64")
        return composite.SparseValue(indices, TensorSpec([None], spec.dtype), sizes)
    if isinstance(spec, composite.RaggedSpec):
        values = TensorSpec([None, *(spec.shape or ())[spec.ragged_rank + 1 :]], spec.dtype)
        return composite.nest(spec, [values, *[TensorSpec([None], "int64")] * spec.ragged_rank])
    return spec


def check_parameters(parameters: Mapping[str, Any], is_set: Callable[[Any], bool]) -> None:
    """Refuse the extensions that tfcy lacks. A value of 0, "" or false does not ask for one."""
    if not parameters:
        return
    given = [n for n in _UNSUPPORTED + _SEQUENCE_FLAGS if n in parameters and is_set(parameters[n])]
    if unsupported := [name for name in given if name in _UNSUPPORTED]:
        raise UnimplementedError(f"the parameter {list_names(unsupported)} is not supported")
    if given:
        raise InvalidArgumentError(f"the parameter {given[0]!r} needs a sequence_id")


async def run(
    servable: Servable,
    signature_name: str,
    inputs: Sequence[Input],
    wanted: Sequence[str],
    reservation: Reservation,
) -> dict[str, Array]:
    """Run a request, and return the outputs that are `wanted`, in that order, or all of them."""
    outputs = servable.signature(signature_name).outputs
    wholes = [name if name in outputs else _whole_of(name, outputs) for name in wanted]
    if len(set(wanted)) < len(wanted):
        raise InvalidArgumentError("the request names an output twice")
    queue = await servable.find_queue(signature_name, list(dict.fromkeys(wholes)))
    nbytes = sum(map(_size_in_bytes, inputs))
    reservation.add_tensors(nbytes)
    arrays = await reservation.work(nbytes, _decode_all, inputs)
    result = await Request(queue, composite.gather_parts(arrays, queue.inputs)).run(reservation)
    parts = composite.spread_parts(result)
    if unknown := [name for name in wanted if name not in parts]:
        raise InvalidArgumentError(
            f"the outputs are {list_names(parts)}, not {list_names(unknown)}"
        )
    return {name: parts[name] for name in wanted or parts}


def _whole_of(name: str, outputs: Iterable[str]) -> str:
    """Return the sparse or ragged output of which `name` is a part."""
    for key in outputs:
        if name.startswith(f"{key}."):
            return key
    raise InvalidArgumentError(f"there is no output {name!r}; there are {list_names(outputs)}")


def _dtype(item: Input) -> np.dtype[Any]:
    if not isinstance(item.datatype, str) or item.datatype not in DTYPES:
        raise InvalidArgumentError(
            f"input {item.name!r}: the datatype must be one of {list_names(DTYPES)}"
        )
    return dtypes.as_dtype(DTYPES[item.datatype])


def _size_in_bytes(item: Input) -> int:
    if len(item.shape) > tensors.MAX_RANK or min(item.shape, default=0) < 0:
        raise InvalidArgumentError(
            f"input {item.name!r}: a shape has at most {tensors.MAX_RANK} sizes, none below 0"
        )
    # A size of 0 counts as 1, because an empty input can still have large results.
    count = math.prod([size or 1 for size in item.shape])
    dtype = _dtype(item)
    if dtype.hasobject:
        return count * tensors.STRING_BYTES + len(item.raw or b"")
    return count * dtype.itemsize


def _decode_all(inputs: Sequence[Input]) -> dict[str, Array]:
    arrays = {}
    for item in inputs:
        if item.name in arrays:
            raise InvalidArgumentError(f"the request has the input {item.name!r} twice")
        try:
            arrays[item.name] = _decode(item, _dtype(item), tuple(item.shape))
        except OpError as error:
            raise _in_context(error, f"input {item.name!r}") from None
    return arrays


def _decode(item: Input, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    count = math.prod(shape)
    if item.raw is None and item.read_values is not None:
        values = item.read_values(dtype)
        if values.size != count or (values.ndim > 1 and count and values.shape != shape):
            raise InvalidArgumentError(f"data of shape {values.shape} do not fit the shape {shape}")
        return values.reshape(shape)
    if dtype.hasobject:
        return _split_strings(item.raw, count).reshape(shape)
    if len(item.raw) != count * dtype.itemsize:
        raise InvalidArgumentError(
            f"it has {len(item.raw)} bytes, but {item.datatype} of shape {shape} takes "
            f"{count * dtype.itemsize}"
        )
    array = np.frombuffer(item.raw, dtype).reshape(shape)
    return array if array.flags.aligned else array.copy()


def _split_strings(raw: Any, count: int) -> Array:
    """Decode `count` strings, each of which follows its length in four bytes."""
    strings: list[bytes] = []
    end = 0
    while len(strings) < count and end + _LENGTH.size <= len(raw):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(raw, end)[0]
        strings.append(bytes(raw[start:end]))
    if len(strings) < count or end != len(raw):
        raise InvalidArgumentError(
            f"its {len(raw)} bytes are not {count} strings with their lengths"
        )
    return np.fromiter(strings, object, count)


def datatype_of(name: str, array: Array) -> str:
    kind = dtypes._name(storage_dtype(array.dtype))
    if kind not in _DATATYPES:
        raise UnimplementedError(f"output {name!r} is {kind}, which this protocol does not have")
    return _DATATYPES[kind]


def raw_pieces(array: Array) -> list[bytes]:
    """Return the raw form of a tensor, in pieces between which other threads get the GIL."""
    if not array.dtype.hasobject:
        return wire.raw_pieces(array)
    pieces, piece = [], bytearray()
    for item in array.flat:
        piece += _LENGTH.pack(len(item))
        piece += item
        if len(piece) >= _STRING_BYTES_AT_ONCE:
            pieces.append(bytes(piece))
            piece.clear()
    return [*pieces, bytes(piece)]
