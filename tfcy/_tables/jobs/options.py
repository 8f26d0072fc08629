"""`JobOptions`, which say how a job reads and writes its files."""

from __future__ import annotations

import codecs
import numbers
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tfcy._messages import list_names
from tfcy._tables.formats.paths import WRITTEN_FORMATS
from tfcy._tables.scoring.scorer import Scorer
from tfcy.errors import InvalidArgumentError


@dataclass
class JobOptions:
    """The keyword arguments of `Predictor.score_files`, checked and in one spelling."""

    format: str | None
    separator: str | None
    decimal: str
    encoding: str
    names: Sequence[str] | None
    output_format: str | None
    raw_csv: bool
    rename: Mapping[str, str] | None
    source_column: str | None
    row_column: str | None
    max_bad_rows: int | None
    resume: bool
    progress: bool

    def __post_init__(self) -> None:
        self._check_text()
        self._check_names()
        if self.output_format is not None:
            self.output_format = str(self.output_format).lower()
            if self.output_format not in WRITTEN_FORMATS:
                raise InvalidArgumentError(
                    f"output_format must be one of {list_names(WRITTEN_FORMATS)}, got "
                    f"{self.output_format!r}"
                )
        limit = self.max_bad_rows
        if limit is not None and (not isinstance(limit, numbers.Integral) or int(limit) < 0):
            raise InvalidArgumentError(f"max_bad_rows must be a number of rows, got {limit!r}")

    def _check_text(self) -> None:
        separator = self.separator
        if separator is not None and (len(separator) != 1 or not separator.isascii()):
            raise InvalidArgumentError(f"separator must be one ASCII character, got {separator!r}")
        if self.decimal not in (".", ","):
            raise InvalidArgumentError(f"decimal must be '.' or ',', got {self.decimal!r}")
        try:
            self.encoding = codecs.lookup(self.encoding).name
        except LookupError:
            raise InvalidArgumentError(
                f"{self.encoding!r} is no encoding that Python knows"
            ) from None

    def _check_names(self) -> None:
        if not isinstance(self.rename, Mapping | None):
            raise InvalidArgumentError(
                f"rename must be a dict whose keys are outputs, got {type(self.rename).__name__}"
            )
        if self.names is not None:
            self.names = [self.names] if isinstance(self.names, str) else list(self.names)
            if not self.names:
                raise InvalidArgumentError("names must name at least one column")
        for what, names in (
            ("names", self.names or ()),
            ("rename", (self.rename or {}).values()),
            ("source_column and row_column", self.added_columns),
        ):
            if wrong := [name for name in names if not isinstance(name, str) or not name]:
                raise InvalidArgumentError(f"{what}: {wrong[0]!r} is no name for a column")
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise InvalidArgumentError(f"{what}: {repeated[0]!r} is given twice")

    def adapt(self, scorer: Scorer) -> Scorer:
        """Return a scorer with the new names. A limit on bad rows has it set them apart."""
        return scorer.adapted(self.rename, allows_bad_rows=self.max_bad_rows is not None)

    def check_for_one_file(self, format: str) -> None:
        """Raise if an option does not go with an output that is one file of this format."""
        if self.resume:
            raise InvalidArgumentError(
                "only a job that writes a folder can resume; give an output such as 'scores/'"
            )
        if self.output_format not in (None, format):
            raise InvalidArgumentError(
                f"the output is {format}, but output_format is {self.output_format!r}"
            )

    @property
    def added_columns(self) -> list[str]:
        """The names of the columns that say where each row comes from."""
        return [name for name in (self.source_column, self.row_column) if name is not None]
