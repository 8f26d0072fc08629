"""What the readers of all formats have in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfcy._tables.formats.paths import TableFile
from tfcy.specs import TensorSpec

BATCH_ROWS, BATCH_BYTES = 1 << 14, 8 << 20


@dataclass(frozen=True)
class Settings:
    """What the readers need to know of the model, and the user's options for text."""

    expected: Mapping[Any, TensorSpec]
    """The names of the columns that the model looks for, with what each would feed."""
    raises: bool
    scores_empty_rows: bool
    """Whether the options say what becomes of a null, so that no empty row need be left out."""
    keep: Sequence[Any] | None
    writes_text: bool
    """Whether the output is CSV or TSV, so that kept text needs no type."""
    copies_json: bool
    """Whether all inputs and the output are JSON Lines, so that kept values need no type."""
    warn: Callable[[str], None]
    max_rows: int = BATCH_ROWS
    separator: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    names: Sequence[str] | None = None
    """The columns of CSV files that have no header."""
    record_input: str | None = None
    """The input that takes serialized Examples, if the model has one."""


class Batch(NamedTuple):
    """Some consecutive rows of a file."""

    table: Any
    """A `pyarrow.RecordBatch`."""
    damaged: Mapping[int, str] = {}
    """The rows that could not be read, which are null, and what is wrong with each."""
    kept: Mapping[str, Any] = {}
    """The kept columns that differ from those in `table`, or are not there."""


class Reader:
    """Reads one file. It reads the schema when it is made, and does not keep the file open."""

    schema: Any
    rows: int | None = None
    is_text = False
    """Whether the model's dtypes decide how its values are read."""
    index: Sequence[str] = ()
    """The columns that are not features, unless an input names them."""

    def __init__(self, file: TableFile, settings: Settings) -> None:
        self.file, self.settings = file, settings

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        """Yield all rows, with at least these columns."""
        raise NotImplementedError

    def batches_for(self, inputs: Sequence[str], kept: Sequence[str]) -> Iterator[Batch]:
        """Yield all rows, with the columns that feed inputs and those given to `kept_types`."""
        return self.batches(list(dict.fromkeys([*inputs, *kept])))

    def is_filler(self, name: str) -> bool:
        """Tell whether a column says nothing, so that it is kept only if it is asked for."""
        return False

    def kept_types(self, names: Sequence[str]) -> Mapping[str, Any]:
        """Return the types that columns should have in the output, where not those in `schema`."""
        return {}

    def batch_rows(self, rows: int, nbytes: int) -> int:
        """Choose the rows in a batch, given that `rows` rows take `nbytes`."""
        return max(1, min(self.settings.max_rows, BATCH_BYTES * rows // (nbytes or 1)))
