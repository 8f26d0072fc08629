"""`Scorer`, which runs a signature on a table's rows in batches, and sets bad rows apart."""

from __future__ import annotations

import copy
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from functools import partial
from threading import Event
from typing import Any, TypeVar

import numpy as np

from tfcy._ir.op_effects import CHANGES
from tfcy._ir.verdict import RowStatus
from tfcy._messages import list_names, positive_integer
from tfcy._tables.columns import nested
from tfcy._tables.columns.containers import Table
from tfcy._tables.columns.nested import Array, Column, Dense, Rows
from tfcy._tables.matching import column_values
from tfcy._tables.matching.column_rule import Match
from tfcy._tables.matching.column_values import Source
from tfcy._tables.scoring import batches, scores
from tfcy._tables.scoring.inputs import BadRows, Input, Inputs
from tfcy._tables.scoring.scores import Scores
from tfcy._tables.scoring.splitting import ALL_AT_ONCE, Splitter
from tfcy.errors import CancelledError, InvalidArgumentError, OpError, OutOfRangeError, _in_context
from tfcy.models.signature import Signature
from tfcy.specs import TensorSpec

ON_ERROR = ("raise", "null")
_CAUSED_BY_A_ROW = (InvalidArgumentError, OutOfRangeError)
_Part = TypeVar("_Part", bound=tuple[Any, Inputs, Sequence[Any]])


def check_options(on_error: object, batch_size: object, **mappings: object) -> None:
    if on_error not in ON_ERROR:
        raise InvalidArgumentError(f"on_error must be 'raise' or 'null', got {on_error!r}")
    if batch_size not in (None, ALL_AT_ONCE):
        positive_integer("batch_size", batch_size)
    for name, mapping in mappings.items():
        if mapping is not None and not isinstance(mapping, Mapping):
            raise InvalidArgumentError(
                f"{name} must be a dict whose keys are inputs, got {type(mapping).__name__}"
            )


class Scorer:
    """Reads and scores rows for one signature. The arguments are those of `Predictor`."""

    def __init__(
        self,
        signature: Signature,
        *,
        columns: Mapping[str, Any] | None = None,
        fill: Mapping[str, Any] | None = None,
        pad: Mapping[str, Any] | None = None,
        keep: Sequence[Any] | None = None,
        on_error: str = "raise",
        batch_size: int | None = None,
        assume_independent: bool = False,
    ) -> None:
        self.signature, self.outputs = signature, dict(signature.outputs)
        self.rule = signature._column_rule(columns=columns, fill=fill, keep=keep)
        self.keep, self.raises, self.batch_size = keep, on_error == "raise", batch_size
        self._assume_independent = assume_independent
        self._new_names: Mapping[str, str] = {}
        self._splitter = Splitter(signature, batch_size, assume_independent)
        self._fill = self._fillers("fill", self.rule.fill)
        self._pad = self._fillers("pad", self.rule.by_input("pad", pad))
        if listed := [key for key, filler in self._pad.items() if filler.row_shape]:
            raise InvalidArgumentError(f"pad for {list_names(listed)} must be a single value")
        self._constants = {
            key: self._fill[key].leaves.values.reshape(())
            for key, spec in signature.inputs.items()
            if key in self._fill and spec.shape == () and not self._fill[key].row_shape
        }
        self._takes_plain_rows = not (self._fill or self._pad or batch_size) and all(
            spec.shape and spec.shape[0] is None for spec in signature.inputs.values()
        )

    def _fillers(self, what: str, given: Mapping[str, Any]) -> dict[str, Column]:
        """Convert the values of the option `what`, 'fill' or 'pad', to their inputs' dtypes."""
        fillers = {}
        for key, value in given.items():
            try:
                fillers[key] = column_values.as_filler(value, self.rule.spec_of(key).dtype)
            except InvalidArgumentError as error:
                cause = error.message.removeprefix("Tensor: ")
                raise InvalidArgumentError(f"{what} for {key!r}: {cause}") from None
        return fillers

    def adapted(self, rename: Mapping[str, str] | None, allows_bad_rows: bool) -> Scorer:
        """Return a copy for one job, which may rename outputs, and go on after a bad row."""
        other = copy.copy(self)
        other.raises, other._new_names = self.raises and not allows_bad_rows, dict(rename or {})
        if unknown := [key for key in other._new_names if key not in self.outputs]:
            raise InvalidArgumentError(
                f"rename names {list_names(unknown)}, but the outputs are "
                f"{list_names(self.outputs)}"
            )
        names = list(map(other.column_name, self.outputs))
        if len(set(names)) < len(names):
            raise InvalidArgumentError(
                f"rename would give two outputs the name {max(names, key=names.count)!r}"
            )
        return other

    def column_name(self, key: str) -> str:
        """Return the column for an output, or for a part of a sparse one, such as 'x.values'."""
        if key in self.outputs:
            return self._new_names.get(key, key)
        output, _, part = key.rpartition(".")
        return f"{self._new_names.get(output, output)}.{part}"

    def describe_options(self) -> list[object]:
        """Return the options that bear on a result, as plain values in one spelling."""
        fillers = [
            sorted((key, np.asarray(item.leaves.values).tolist()) for key, item in given.items())
            for given in (self._fill, self._pad)
        ]
        return [
            self.signature.name,
            self.signature.precision,
            [(key, self.column_name(key)) for key in self.outputs],
            self.rule.chosen_columns(),
            fillers,
            None if self.keep is None else list(self.keep),
            self.raises,
            self._assume_independent and [self.batch_size],  # Otherwise no split changes a row.
        ]

    def check_resumable(self) -> None:
        """Raise if the rows that a job has already scored would have changed the later ones."""
        if self.signature._effects & CHANGES and not self._assume_independent:
            raise InvalidArgumentError(
                "cannot resume, since each run changes the model's state. If you know that no row "
                "affects another, set `assume_independent` (--assume-independent)"
            )

    def kept_names(self, names: Sequence[Any], match: Match) -> list[Any]:
        """Return the names of the kept columns, and check that no output has one of them."""
        kept = [names[position] for position in match.kept]
        outputs = set(map(self.column_name, self.outputs))
        if clashing := [name for name in kept if name in outputs]:
            raise InvalidArgumentError(
                f"the column {list_names(clashing)} has the name of an output; rename it, or "
                "leave it out of `keep`"
            )
        return kept

    def run_plain(self, table: Table, match: Match, max_rows: float) -> Scores | None:
        """Run a few rows that need no conversion in one call, or return None to ask for `run`."""
        if not self._takes_plain_rows or not match.sources:
            return None
        request = {}
        for source in match.sources:
            values = request[source.key] = column_values.read_plain(table, source)
            if values is None or len(values) > max_rows:
                return None
        lengths = set(map(len, request.values()))
        rows = lengths.pop()
        if lengths or not rows:
            return None
        try:
            outputs = self.signature._call_unless_declined(request)
        except _CAUSED_BY_A_ROW:
            if self.signature._effects & CHANGES:
                raise
            return None
        return None if outputs is None else Scores(rows, {}, [], outputs)

    def read(
        self,
        table: Table,
        sources: Sequence[Source],
        rows: int,
        bad: BadRows | None = None,
        converter: Callable[[Source], column_values.Convert | None] = lambda _: None,
    ) -> Inputs:
        """Read the columns for each input, and fill their nulls.

        `converter` returns the function that converts a file's text for an input, if one is needed.
        """
        bad = bad or BadRows(self.raises)
        columns = {}
        for source in sources:
            filler = self._fill.get(source.key)
            convert = converter(source)
            plain = None
            if filler is None and convert is None:
                plain = column_values.read_plain(table, source)
            if plain is None:
                column = column_values.read(table, source, filler, bad.reporter, convert)
            else:
                column = Dense(plain)
            names = list_names(table.names[position] for position in source.positions)
            columns[source.key] = Input(column, source.spec, f"column {names}")
        constants = {key: value for key, value in self._constants.items() if key not in columns}
        return Inputs(rows, columns, bad, constants)

    def gather(self, parts: Iterable[_Part], split_by: str = "") -> Generator[list[_Part]]:
        """Yield each batch of a table alone, or else all of them, if they must be one run.

        A part is its source, its inputs and its kept Arrow arrays. A table that is too large for
        one run is refused as soon as that shows. So is one that must be one run, if `split_by` says
        why these parts are not all of it.
        """
        held: list[_Part] = []
        whole_values: Sequence[str] = ()
        rows = nbytes = 0
        has_split = False
        for part in parts:
            _, inputs, kept = part
            if self.batch_size == ALL_AT_ONCE:
                if split_by and inputs.rows and not self._whole_values(inputs):
                    self._require_apart(inputs, split_by)
                held.append(part)
                continue
            if not rows:
                inputs.whole_values = whole_values
                whole_values = inputs.whole_values = self._whole_values(inputs)
                if whole_values or not inputs.rows or self._may_run_apart(inputs):
                    has_split |= bool(inputs.rows)
                    yield [part]
                    continue
            if has_split or split_by:
                self._require_apart(inputs, split_by or "the rows differ in rank")
            held.append(part)
            rows += inputs.rows
            nbytes += inputs.size_in_bytes() + sum(column.nbytes for column in kept)
            self._check_fixed_size(inputs, max(rows, self._fixed_size(inputs) or 0))
            self._splitter.check_one_run(inputs.layout(), rows, nbytes)
        if held:
            yield held

    def run(self, inputs: Inputs, splits: bool = True, stop: Event | None = None) -> Scores:
        """Run the rows in batches, and return their scores.

        Without `splits` or a batch size, rows are split only where they cannot share a run. Once
        another thread has set `stop`, no further run begins.
        """
        job = _Job(self.signature, inputs, self._pad, stop, partial(self._may_run_apart, inputs))
        if not inputs.rows:
            return job.scores
        if whole_values := self._whole_values(inputs):
            self._check_whole_values(inputs, whole_values)
            job.run_each(whole_values)
            return job.scores
        groups = batches.group_by_shape(inputs, self._pad)
        job.fixed_size = self._fixed_size(inputs)
        self._check_fixed_size(inputs, inputs.rows)
        if (len(groups) > 1 or (groups and inputs.bad.reasons)) and job.fixed_size != 1:
            row = min(inputs.bad.reasons, default=None)
            cause = "the rows differ in length"
            if row is not None:
                cause = f"row {row}: {inputs.bad.reasons[row]}"
            if len(groups) > 1 or not self._splitter.allows_dropping(inputs.layout()):
                self._splitter.require(inputs.layout(), cause)
        if splits or inputs.rows > 1:
            job.needs_two_rows = lambda: self._splitter.needs_two_rows(inputs.layout())
        size = job.fixed_size or inputs.rows
        if not job.fixed_size and (splits or self.batch_size):
            nbytes = inputs.size_in_bytes()
            usual = batches.usual_size(inputs.rows, nbytes)
            size = self._splitter.size_of_runs(inputs.layout(), inputs.rows, nbytes, usual)
        try:
            for rows in groups:
                for start in range(0, len(rows), size):
                    job.run(rows[start : start + size])
        except _CAUSED_BY_A_ROW as error:
            if self.raises or self._may_run_apart(inputs):
                raise
            why_not = self._splitter.why_not(inputs.layout())
            raise type(error)(f"{error.message}\nNo bad row can be set apart: {why_not}") from None
        return job.scores

    def _whole_values(self, inputs: Inputs) -> Sequence[str]:
        return inputs.whole_values or batches.whole_values(self.signature, inputs, self._splitter)

    def _check_whole_values(self, inputs: Inputs, keys: Sequence[str]) -> None:
        """Raise if a run for each row would take apart other inputs, which do have a batch."""
        others = [item.spec for key, item in inputs.columns.items() if key not in keys]
        if inputs.rows == 1 or not others or batches.fixed_size(others) == 1:
            return
        layout = inputs.layout(keys)._replace(is_row_by_row=True)
        status = self._splitter.verdict(layout).status
        # A model of one signal or one file has no other way to run, but a number is only a setting.
        specs = (inputs.columns[key].spec for key in keys)
        are_settings = all(spec.shape == () and not spec.dtype.hasobject for spec in specs)
        if status is RowStatus.DEPENDENT or (are_settings and status is RowStatus.UNPROVEN):
            self._splitter.require(layout, f"each row has its own {list_names(keys)}")

    def _may_run_apart(self, inputs: Inputs) -> bool:
        # A model that takes one row has no other way to run them.
        return self._fixed_size(inputs) == 1 or self._splitter.allows(inputs.layout())

    def _require_apart(self, inputs: Inputs, cause: str) -> None:
        if not self._may_run_apart(inputs):
            self._splitter.require(inputs.layout(), cause)

    def _fixed_size(self, inputs: Inputs) -> int | None:
        return batches.fixed_size(item.spec for item in inputs.columns.values())

    def _check_fixed_size(self, inputs: Inputs, rows: int) -> None:
        """Raise if a model of a fixed size would get these rows split, or filled up, unproven."""
        size = self._fixed_size(inputs)
        if size and size not in (1, rows):
            count = "more" if rows > size else rows
            cause = f"the model takes {size} rows and the batch has {count}"
            self._splitter.require(inputs.layout(), cause)


class _Job:
    """Makes the runs for one `Inputs`, and collects their `scores`."""

    def __init__(
        self,
        signature: Signature,
        inputs: Inputs,
        pad: Mapping[str, Column],
        stop: Event | None,
        may_split: Callable[[], bool],
    ) -> None:
        self._signature, self._inputs, self._pad, self._stop = signature, inputs, pad, stop
        self._may_split = may_split
        self._declines_good_rows = False
        self.scores = Scores(inputs.rows, inputs.bad.reasons, [])
        self.fixed_size: int | None = None
        self.needs_two_rows: Callable[[], bool] = lambda: False

    def run(self, rows: Array) -> None:
        """Run some rows together. If that fails, try each half, to find the rows at fault."""
        try:
            outputs = self._outputs(rows)
        except OpError as error:
            if not isinstance(error, _CAUSED_BY_A_ROW) or not self._may_retry(rows):
                raise
            outputs, failure = None, error
        if outputs is not None:
            self._keep(rows, outputs)
        elif len(rows) == 1:
            self._inputs.bad.add_failure(int(rows[0]), failure)
        else:
            self.run(rows[: len(rows) // 2])
            self.run(rows[len(rows) // 2 :])

    def _outputs(self, rows: Array) -> dict[str, Any] | None:
        """Return the outputs, or None for several rows that the kernels decline.

        The interpreter would take long to word an error that nobody sees.
        """
        request = self._request(rows)
        if self._declines_good_rows:
            return self._call(request)
        self._check_wanted()
        outputs = self._signature._call_unless_declined(request)
        if outputs is None and (len(rows) == 1 or not self._may_retry(rows)):
            outputs = self._call(request)
            self._declines_good_rows = True
        return outputs

    def _call(self, request: dict[str, Any]) -> dict[str, Any]:
        self._check_wanted()
        return self._signature(request)

    def _check_wanted(self) -> None:
        if self._stop is not None and self._stop.is_set():
            raise CancelledError("the scores are no longer wanted")

    def _may_retry(self, rows: Array) -> bool:
        return len(rows) == 1 or (not self._signature._effects & CHANGES and self._may_split())

    def run_each(self, whole_values: Sequence[str]) -> None:
        """Run each row alone. The inputs in `whole_values` get it without a batch dimension."""
        inputs, specs = self._inputs, self._signature.outputs
        has_batch = len(whole_values) < len(inputs.columns)
        for row in inputs.bad.good_rows(inputs.rows).tolist():
            request = dict(inputs.shared)
            try:
                for key, item in inputs.columns.items():
                    column = item.column.take(slice(row, row + 1))
                    if key in whole_values:
                        request[key] = nested.regular(column).values[0, ...]
                    else:
                        request[key] = self._value(key, column)
                outputs = self._call(request)
            except _CAUSED_BY_A_ROW as error:
                inputs.bad.add_failure(row, error)
                continue
            for key, value in outputs.items():
                first = (specs[key].shape or (None,))[0]
                if scores.row_count(value) != 1 or not (has_batch or first == 1):
                    outputs[key] = scores.as_one_row(value)
            self.scores.pieces.append((np.array([row]), scores.as_columns(outputs, 1)))

    def _size_of_run(self, rows: int) -> int:
        return self.fixed_size or (2 if rows == 1 and self.needs_two_rows() else rows)

    def _request(self, rows: Array) -> dict[str, Any]:
        chosen: Rows = rows
        if missing := self._size_of_run(len(rows)) - len(rows):  # Repeat the last row to fill it.
            chosen = np.pad(rows, (0, missing), "edge")
        elif rows[-1] - rows[0] == len(rows) - 1:
            chosen = slice(rows[0], rows[-1] + 1)
        request = dict(self._inputs.shared)
        for key, item in self._inputs.columns.items():
            request[key] = self._value(key, item.column.take(chosen))
        return request

    def _value(self, key: str, column: Column) -> Any:
        """Pad some rows if that is asked for, and convert them to their input's value."""
        item = self._inputs.columns[key]
        try:
            if key in self._pad and type(item.spec) is TensorSpec:
                shape = batches.pad_to(
                    nested.longest(column), item.spec.shape and item.spec.shape[1:]
                )
                column = column_values.padded(column, shape, self._pad[key])
            return column_values.as_input(column, item.spec)
        except InvalidArgumentError as error:
            raise _in_context(error, item.subject) from None

    def _keep(self, rows: Array, outputs: dict[str, Any]) -> None:
        """Add a run's outputs to the scores, without the rows that only filled it up."""
        count = len(rows)
        size = self._size_of_run(count)
        if count == size == self._inputs.rows:
            self.scores.whole = outputs
            return
        columns = scores.as_columns(outputs, size)
        self.scores.pieces.append((rows, {k: v.take(slice(count)) for k, v in columns.items()}))
