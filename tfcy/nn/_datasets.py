"""Readers for the files of MNIST, Fashion-MNIST and CIFAR. Nothing is downloaded."""

from __future__ import annotations

import gzip
import math
import os
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from tfcy._formats import content, sources
from tfcy.errors import DataLossError, InvalidArgumentError, NotFoundError

MAX_IDX_BYTES = 2**32
_PIECE_BYTES = 1 << 20
_IDX_OF_BYTES = b"\0\0\x08"
_CIFAR_PIXELS = 3 * 32 * 32

_Array = np.ndarray[Any, Any]
_Splits = tuple[tuple[_Array, _Array], tuple[_Array, _Array]]
_Path = str | os.PathLike[str]


def load_mnist(folder: _Path) -> _Splits:
    """Return `(x_train, y_train), (x_test, y_test)` from four IDX files, gzipped or not."""
    root = sources.as_path(folder)
    return _mnist_part(root, "train"), _mnist_part(root, "t10k")


def load_fashion_mnist(folder: _Path) -> _Splits:
    """Read Fashion-MNIST, whose files have the names and the format of MNIST's."""
    return load_mnist(folder)


def load_cifar10(folder: _Path) -> _Splits:
    """Read the binary version. As in Keras, images are (32, 32, 3), and labels a column."""
    root, inner = sources.as_path(folder), "cifar-10-batches-bin"
    training = [f"data_batch_{number}.bin" for number in range(1, 6)]
    return _cifar(root, inner, training, [10], 0), _cifar(root, inner, ["test_batch.bin"], [10], 0)


def load_cifar100(folder: _Path, label_mode: str = "fine") -> _Splits:
    """Like `load_cifar10`, with the 100 'fine' labels or the 20 'coarse' ones."""
    if label_mode not in ("coarse", "fine"):
        raise InvalidArgumentError(f"label_mode must be 'fine' or 'coarse', got {label_mode!r}")
    root, column = sources.as_path(folder), int(label_mode == "fine")
    train, test = (
        _cifar(root, "cifar-100-binary", [name], [20, 100], column)
        for name in ("train.bin", "test.bin")
    )
    return train, test


def _find(root: Path, names: Sequence[str]) -> Path:
    for name in names:
        if (root / name).is_file():
            content.refuse_lfs_pointer(root / name)
            return root / name
    raise NotFoundError(f"{str(root)!r} has no file {names[0]!r}")


def _mnist_part(root: Path, part: str) -> tuple[_Array, _Array]:
    files = [
        _find(
            root, [f"{part}-{kind}{dash}idx{rank}-ubyte{gz}" for dash in "-." for gz in ("", ".gz")]
        )
        for kind, rank in (("images", 3), ("labels", 1))
    ]
    images, labels = read_idx(files[0], 3), read_idx(files[1], 1)
    if len(images) != len(labels):
        raise DataLossError(
            f"{str(files[0])!r} has {len(images)} images, but there are {len(labels)} labels"
        )
    return images, labels


def read_idx(file: Path, rank: int) -> _Array:
    with file.open("rb") as stream:
        try:
            is_gzip = stream.peek(2)[:2] == b"\x1f\x8b"  # browsers unpack, and keep the name
            return _parse_idx(gzip.GzipFile(fileobj=stream) if is_gzip else stream, rank)
        except (DataLossError, EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise DataLossError(f"cannot read {str(file)!r}: {error}") from None


def _parse_idx(stream: IO[bytes] | gzip.GzipFile, rank: int) -> _Array:
    header = stream.read(4 + 4 * rank)
    if header[:4] != _IDX_OF_BYTES + bytes([rank]) or len(header) < 4 + 4 * rank:
        raise DataLossError(f"it is not an IDX file of bytes in {rank} dimension(s)")
    shape = struct.unpack(f">{rank}I", header[4:])
    if math.prod(filter(None, shape)) > MAX_IDX_BYTES:
        raise DataLossError(f"its shape {shape} is above the limit of 4 GiB")
    size, data = math.prod(shape), bytearray()  # it grows with the file, whatever the header claims
    while len(data) <= size and (piece := stream.read(_PIECE_BYTES)):
        data += piece
    if len(data) != size:
        raise DataLossError(f"it is {'shorter' if len(data) < size else 'longer'} than {shape}")
    return np.frombuffer(data, np.uint8).reshape(shape)


def _cifar(
    root: Path, inner: str, names: Sequence[str], classes: Sequence[int], column: int
) -> tuple[_Array, _Array]:
    width, parts = len(classes) + _CIFAR_PIXELS, []
    for name in names:
        file = _find(root, [name, f"{inner}/{name}"])
        if not file.stat().st_size or file.stat().st_size % width:
            raise DataLossError(f"{str(file)!r} is not a whole number of records of {width} bytes")
        parts.append(np.fromfile(file, np.uint8).reshape(-1, width))
        if (parts[-1][:, : len(classes)] >= classes).any():
            raise DataLossError(f"{str(file)!r} has a label that is not one of {classes[-1]}")
    planes = [
        part[:, len(classes) :].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1) for part in parts
    ]
    images = np.empty((sum(map(len, parts)), 32, 32, 3), np.uint8)
    return np.concatenate(planes, out=images), np.concatenate([p[:, [column]] for p in parts])
