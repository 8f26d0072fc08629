"""The checksum that TensorFlow's files use: a CRC32C, stored in a masked form."""

from __future__ import annotations

from typing import Any

from fastcrc import crc32


def extend(crc: int, data: Any) -> int:
    """Return the CRC32C of the bytes whose CRC32C is `crc`, followed by `data`. Start with 0."""
    return crc32.iscsi(data, crc)  # iSCSI was the first to use this polynomial.


def masked(crc: int) -> int:
    """Return a CRC as it is stored. The mask keeps it apart from the CRCs in the data itself."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
