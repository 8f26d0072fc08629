"""`WeightStore`: the values of a model's variables, each of which is in memory once."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import partial

from tfcy import dtypes
from tfcy._cpu.linking import keep_in_memory
from tfcy._formats.bundle import Bundle
from tfcy._formats.bundle_index import Index
from tfcy._formats.checkpoints import Prefix
from tfcy._ir.constant import Array, Constant
from tfcy.errors import OpError, _in_context
from tfcy.models.standalone.blueprint import Stored


class WeightStore:
    """The `values` of variables by identity, as constants that at first read the checkpoint.

    Linking reads each when a program needs it, and redirects the constant to the program's own
    copy, which may be packed. `finish_reading` takes the rest, after which the files may change.
    """

    def __init__(
        self,
        sources: Mapping[Hashable, Stored | Constant],
        prefix: Prefix | None,
        index: Index | None,
    ) -> None:
        self._bundle = Bundle(prefix, index) if prefix and index else None
        self._prefix = str(prefix)
        self._from_files: dict[Stored, Constant] = {}
        self._unread: set[Stored] = set()
        self.values = {
            identity: self._constant(source) if isinstance(source, Stored) else source
            for identity, source in sources.items()
        }

    def finish_reading(self) -> None:
        for stored, constant in self._from_files.items():
            if stored in self._unread:
                keep_in_memory(constant)
        self.stop_reading()

    def stop_reading(self) -> None:
        """Close the checkpoint's files."""
        self._from_files.clear()
        if self._bundle is not None:
            self._bundle.close()

    def _constant(self, stored: Stored) -> Constant:
        if stored not in self._from_files:
            assert self._bundle is not None
            dtype = dtypes._from_code(self._bundle.describe(stored.key)[0])
            read = partial(_read, self._bundle, self._prefix, stored, self._unread)
            self._from_files[stored] = Constant(dtype, stored.shape, read)
            self._unread.add(stored)
        return self._from_files[stored]


def _read(bundle: Bundle, prefix: str, stored: Stored, unread: set[Stored]) -> Array:
    unread.discard(stored)
    try:
        return bundle.read(stored.key, stored.part)
    except OpError as error:
        raise _in_context(error, f"cannot restore the variables from {prefix!r}") from None
