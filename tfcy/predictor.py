"""`Predictor`, which scores tables and files in batch jobs and pickles without its model."""

from __future__ import annotations

import inspect
import logging
import os
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from tfcy import _tables
from tfcy._formats import sources
from tfcy._formats.identity import ModelIdentity
from tfcy._run.options import SessionOptions, with_precision
from tfcy._tables.columns.containers import Table
from tfcy._tables.formats import paths
from tfcy._tables.jobs.options import JobOptions
from tfcy._tables.scoring import frames, in_memory
from tfcy._tables.scoring import scorer as scoring
from tfcy._tables.scoring.inputs import check_rows
from tfcy._tables.scoring.scores import Scores, Summary, reason_name
from tfcy.errors import InvalidArgumentError
from tfcy.models.loader import load, picklable_options
from tfcy.models.lowering import check_signature_is_lowered
from tfcy.models.signature import Signature

if TYPE_CHECKING:
    from tfcy._tensorflow.op_libraries import Location

_log = logging.getLogger("tfcy")


class _SharedModel:
    """Holds the loaded model for one predictor and all its copies in this process."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.scorer: scoring.Scorer | None = None
        self.identity: ModelIdentity  # It is set with the scorer.


_shared_models_lock = threading.Lock()
_shared_models: weakref.WeakValueDictionary[str, _SharedModel] = weakref.WeakValueDictionary()
# Spark and process pools unpickle a new copy for each task, after the previous copy has been freed.
# These references keep the model loaded between the tasks.
_recently_unpickled: deque[_SharedModel] = deque(maxlen=8)


class Predictor:
    """Scores tables and files with a model.

    A predictor feeds each input from the column of the same name, runs the rows in batches, and
    returns the outputs beside the other columns. Use `score` for a table in memory and
    `score_files` for files, or pass the predictor itself to a framework that maps a function over
    batches.

    The model is loaded on first use, so an error in it is raised then. A predictor pickles as its
    arguments, and its copies in one process share one loaded model. Any number of threads may use
    it. If ``OMP_NUM_THREADS`` is set, it is the default for the session's numbers of threads.

    Parameters
    ----------
    path : str or os.PathLike
        The model, as for `tfcy.load`.
    signature : str, optional
        The name of the signature to call. By default, the model's default signature.
    outputs : iterable of str, optional
        The outputs to compute. By default, all of them.
    keep : iterable of str, optional
        The columns to copy to the result. By default, all that feed no input.
    columns : mapping, optional
        Maps an input to the column that feeds it, where their names differ. A list of columns is
        stacked into a matrix.
    fill : mapping, optional
        Maps an input to the value that replaces its nulls. A list replaces a whole null row.
    pad : mapping, optional
        Maps an input to the value with which its shorter lists are padded. Without it, a row runs
        only with rows of the same length.
    on_error : {'raise', 'null'}, default 'raise'
        What happens to a bad row, such as one with a null or with a value that the model refuses.
        With 'null', it gets null outputs, and the reason in a column named 'error'.
    batch_size : int, optional
        The most rows in one run, or 0 for all of them. By default tfcy chooses a size. Giving one
        states that the rows are independent, unless the graph shows that they affect each other.
    assume_independent : bool, default False
        Whether to split the rows into runs whatever the graph shows. By default they are split only
        if it shows that no row affects another. Otherwise a table is one run, and is refused if it
        has more than 1,000,000 rows or 256 MiB.
    tags : str or iterable of str, optional
        The tags of the graph to load, as for `tfcy.load`.
    op_libraries : path or iterable of paths, default ()
        Libraries of custom ops, which each process loads before the model.
    freeze : bool, default False
        Whether to turn the model's variables into constants, as for `tfcy.load`.
    weights : str or os.PathLike, optional
        The file of weights, if `path` is the architecture of a Keras model in JSON.
    precision : {'float32', 'int8', 'bfloat16'}, default 'float32'
        The precision of the model's weights, as for `tfcy.load`. It must change something in the
        chosen signature and outputs.
    **session_options
        Options for the model's `Session`, such as `intra_op_threads`.

    Raises
    ------
    InvalidArgumentError
        If `on_error`, `batch_size` or `precision` is not valid, or `columns`, `fill` or `pad` is
        not a mapping.
    TypeError
        If `Session` does not take one of the `session_options`.

    Examples
    --------
    >>> import pandas as pd
    >>> images = np.load("examples/digits/held_out.npz")["images"]
    >>> frame = pd.DataFrame({"id": [10, 11, 12], "pixels": list(images[:3])})
    >>> predictor = tfcy.Predictor(
    ...     "examples/digits/model", outputs=["digit"], columns={"image": "pixels"}
    ... )
    >>> predictor.score(frame)
       id  digit
    0  10      2
    1  11      8
    2  12      2
    """

    __module__ = "tfcy"  # Pickles name the class, and must still load if this file moves.

    def __init__(
        self,
        path: str | os.PathLike[str],
        signature: str | None = None,
        *,
        outputs: Iterable[str] | None = None,
        keep: Iterable[str] | None = None,
        columns: Mapping[str, Any] | None = None,
        fill: Mapping[str, Any] | None = None,
        pad: Mapping[str, Any] | None = None,
        on_error: str = "raise",
        batch_size: int | None = None,
        assume_independent: bool = False,
        tags: str | Iterable[str] | None = None,
        op_libraries: Location | Iterable[Location] = (),
        freeze: bool = False,
        weights: str | os.PathLike[str] | None = None,
        precision: str = "float32",
        **session_options: Any,
    ) -> None:
        # A misspelled option should fail here, and not later in a worker process.
        inspect.signature(SessionOptions).bind(**session_options)
        by_input = {"columns": columns, "fill": fill, "pad": pad}
        scoring.check_options(on_error, batch_size, **by_input)
        self._state: dict[str, Any] = {
            "id": os.urandom(16).hex(),  # Only copies share a model: a new predictor loads anew.
            "path": str(sources.pin(path)),
            "signature": signature,
            "outputs": _listed(outputs),
            "keep": _listed(keep),
            "scoring": {
                **{name: dict(mapping or {}) for name, mapping in by_input.items()},
                "on_error": on_error,
                "batch_size": batch_size,
                "assume_independent": assume_independent,
            },
            "options": {
                "tags": _listed(tags),
                "op_libraries": _portable(op_libraries),
                "freeze": freeze,
                "weights": None if weights is None else str(sources.as_path(weights)),
                **picklable_options(with_precision(session_options, precision)),
            },
        }
        with _shared_models_lock:
            self._shared = _shared_models[self._state["id"]] = _SharedModel()

    def __getstate__(self) -> dict[str, Any]:
        return self._state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._state = state
        with _shared_models_lock:
            self._shared = _shared_models.setdefault(state["id"], _SharedModel())
            if self._shared in _recently_unpickled:
                _recently_unpickled.remove(self._shared)
            _recently_unpickled.append(self._shared)

    @property
    def signature(self) -> Signature:
        """The signature that the predictor calls. Reading it loads the model."""
        return self._scorer().signature

    def score(self, table: Any) -> Any:
        """Score a table in memory.

        Parameters
        ----------
        table : pandas.DataFrame, polars.DataFrame, pyarrow.Table, pyarrow.RecordBatch or dict
            The rows to score.

        Returns
        -------
        table
            The kept columns and then the outputs, in a table of the same type. A pandas frame
            keeps its index. An output of shape ``(N, 1)`` becomes a column of scalars, and one with
            longer rows a column of lists. For a dict, the result is that of calling the predictor.

        Raises
        ------
        InvalidArgumentError
            If a column is missing, does not fit its input, or is kept and has the name of an
            output. Also for a bad row, unless `on_error` is 'null', and for rows that would have
            to run apart but are not known to be independent.

        Examples
        --------
        >>> import pyarrow as pa
        >>> image = np.load("examples/digits/held_out.npz")["images"][0].tolist()
        >>> predictor = tfcy.Predictor("examples/digits/model", outputs=["digit"], on_error="null")
        >>> predictor.score(pa.table({"image": [image, None]})).to_pydict()
        {'digit': [2, None], 'error': [None, "column 'image' is null ..."]}
        """
        scorer = self._scorer()
        rows = Table(table)
        if rows.kind == "mapping":
            return self._call(rows, splits=True)
        kept, scores = self._run(rows, splits=True)
        return frames.result_table(rows, kept, scorer, scores)

    def score_files(
        self,
        source: paths.Location | Iterable[paths.Location],
        output: paths.Location,
        *,
        format: str | None = None,
        separator: str | None = None,
        decimal: str = ".",
        encoding: str = "utf-8",
        names: Sequence[str] | None = None,
        output_format: str | None = None,
        raw_csv: bool = False,
        rename: Mapping[str, str] | None = None,
        source_column: str | None = None,
        row_column: str | None = None,
        max_bad_rows: int | None = None,
        resume: bool = False,
        progress: bool = True,
    ) -> Summary:
        """Score files, and write the results to one file or to a folder, in the same order.

        The files are read a batch at a time, so memory stays bounded unless all rows must run
        together. This needs the ``tables`` extra.

        Parameters
        ----------
        source : path or iterable of paths
            Files, glob patterns or folders of Parquet, CSV, TSV, JSON Lines, Arrow IPC or TFRecord.
            All but TFRecord can be mixed. In a folder, only hidden files, marks such as
            ``_SUCCESS``, checksums and earlier outputs are passed over.
        output : path
            A file, whose ending gives the format: .parquet, .csv, .tsv, .jsonl or .arrow. Or a
            folder, which gets a file for each input, under the same relative path. A new folder's
            name has a final slash or no ending. Each file appears only once it is complete, and
            never replaces an input.
        format : {'parquet', 'csv', 'tsv', 'jsonl', 'arrow', 'tfrecord'}, optional
            The format of the source. By default, it is taken from the files' names.
        separator : str, optional
            The character between a CSV file's cells. By default, a comma, a semicolon, a tab or a
            vertical bar is detected.
        decimal : {'.', ','}, default '.'
            The decimal mark in the source's text.
        encoding : str, default 'utf-8'
            The encoding of the source's text.
        names : sequence of str, optional
            The columns of CSV and TSV files that have no header, in their order.
        output_format : {'parquet', 'csv', 'tsv', 'jsonl', 'arrow'}, optional
            The format of the files in an output folder. By default, that in the folder's name, or
            else the one that all inputs have, or else Parquet.
        raw_csv : bool, default False
            Whether to write text to CSV or TSV unchanged. By default, text that a spreadsheet would
            run as a formula gets an apostrophe in front, and the ``tfcy`` logger says how often.
        rename : mapping, optional
            Maps an output to the name of its column.
        source_column : str, optional
            The name of a new column with the path of each row's file.
        row_column : str, optional
            The name of a new column with each row's number in its file, from 0.
        max_bad_rows : int, optional
            The most bad rows that the job may have. They are set apart, whatever `on_error` says.
        resume : bool, default False
            Whether to leave those files of an output folder alone that are finished, and whose
            inputs have not changed.
        progress : bool, default True
            Whether to show a progress bar, if standard error is a terminal.

        Returns
        -------
        Summary
            A named tuple of the numbers of `rows` and of `bad_rows` in the results, with those
            of the files that were already finished.

        Raises
        ------
        InvalidArgumentError
            For the same reasons as `score`, with the file's name in the message. Also if a file's
            format is unknown, its text is not in `encoding`, or the output would replace it, and if
            all rows are bad, or more than `max_bad_rows`.
        FailedPreconditionError
            If the output folder would mix the results of two models or two sets of options, or
            might get the same rows twice.
        AbortedError
            If an input changes while its result is computed for a folder.
        NotFoundError
            If a source does not exist, or holds no file.
        DataLossError
            If a file is cut or damaged, whatever `on_error` says.

        Examples
        --------
        >>> import pandas as pd
        >>> images = np.load("examples/digits/held_out.npz")["images"]
        >>> pd.DataFrame({"id": [10, 11], "image": images[:2].tolist()}).to_parquet("in.parquet")
        >>> predictor = tfcy.Predictor("examples/digits/model", outputs=["digit"])
        >>> predictor.score_files("in.parquet", "scores.csv")
        Summary(rows=2, bad_rows=0)
        >>> pd.read_csv("scores.csv")
           id  digit
        0  10      2
        1  11      8
        """
        _tables.require("pyarrow")
        from tfcy._tables.jobs.job import Job

        options = JobOptions(
            format=format,
            separator=separator,
            decimal=decimal,
            encoding=encoding,
            names=names,
            output_format=output_format,
            raw_csv=raw_csv,
            rename=rename,
            source_column=source_column,
            row_column=row_column,
            max_bad_rows=max_bad_rows,
            resume=resume,
            progress=progress,
        )
        job = Job(self._scorer(), options, partial(_log.warning, "%s"), partial(_log.info, "%s"))
        summary = job.run(source, output, self._shared.identity)
        _warn_of_bad_rows(*summary)
        return summary

    def __call__(self, batch: Any) -> dict[str, Any]:
        """Score one batch, and return arrays.

        This suits frameworks that map a function over batches. Unless the predictor has a
        `batch_size`, the batch is split only where its rows cannot share a run.

        Parameters
        ----------
        batch : dict or table
            A dict of columns, or any table that `score` takes.

        Returns
        -------
        dict
            The kept columns, as they were given, and the outputs, as NumPy arrays. If `on_error` is
            'null', the outputs of bad rows are masked, and 'error' has the reasons.

        Raises
        ------
        InvalidArgumentError
            For the same reasons as `score`.

        Examples
        --------
        >>> images = np.load("examples/digits/held_out.npz")["images"]
        >>> predictor = tfcy.Predictor("examples/digits/model", outputs=["digit"])
        >>> predictor({"id": [10, 11], "image": images[:2]})
        {'id': [10, 11], 'digit': array([2, 8])}
        """
        return self._call(Table(batch), splits=False)

    def call_arrow(self, batch: Any) -> Any:
        """Score one batch, and return an Arrow record batch.

        Parameters
        ----------
        batch : dict or table
            A dict of columns, or any table that `score` takes.

        Returns
        -------
        pyarrow.RecordBatch
            The kept columns and the outputs. Each dimension of an output after the first becomes a
            level of lists, even if its size is 1, and strings stay binary.

        Raises
        ------
        InvalidArgumentError
            For the same reasons as `score`.

        Examples
        --------
        >>> images = np.load("examples/digits/held_out.npz")["images"]
        >>> predictor = tfcy.Predictor("examples/digits/model", outputs=["digit"])
        >>> predictor.call_arrow({"image": images[:2]}).to_pydict()
        {'digit': [2, 8]}
        """
        return frames.record_batch(self(batch), self._scorer().outputs)

    def _call(self, table: Table, splits: bool) -> dict[str, Any]:
        scorer = self._scorer()
        positions, scores = self._run(table, splits)
        kept = {table.names[position]: table[position] for position in positions}
        if len(kept) < len(positions):
            names = [table.names[position] for position in positions]
            raise InvalidArgumentError(
                f"several kept columns have the name {max(names, key=names.count)!r}, which a dict "
                "cannot hold; rename them, or use `score`"
            )
        outputs = scores.arrays(scorer.outputs)
        if kept:
            lengths = {name: len(item) for name, item in kept.items() if in_memory.has_rows(item)}
            check_rows({**lengths, **in_memory.output_lengths(outputs)})
        result = {**kept, **outputs}
        if not scorer.raises:
            result[reason_name(list(result))] = scores.reason_column()
        return result

    def _run(self, table: Table, splits: bool) -> tuple[list[int], Scores]:
        """Return the positions of the kept columns, and the scores."""
        scorer = self._scorer()
        if not table.names and scorer.signature.inputs:  # Ray's empty blocks have no columns.
            return [], Scores(0, {}, [])
        match = scorer.rule.match_table(table)
        scorer.kept_names(table.names, match)
        scores = in_memory.score(scorer, table, match, splits)
        _warn_of_bad_rows(scores.rows, len(scores.reasons))
        return match.kept, scores

    def _scorer(self) -> scoring.Scorer:
        """Return the scorer, and load the model if this is its first use in the process."""
        with self._shared.lock:
            if self._shared.scorer is None:
                loading = self._state["options"]
                self._shared.identity = ModelIdentity(
                    self._state["path"], loading.get("weights"), loading["tags"]
                )
                options = self._state.get("scoring", {})  # Pickles from 0.1.0 lack this key.
                self._shared.scorer = scoring.Scorer(
                    self._load(), keep=self._state["keep"], **options
                )
            return self._shared.scorer

    def __repr__(self) -> str:
        return f"<tfcy.Predictor {self._state['path']!r}>"

    def _load(self) -> Signature:
        options = dict(self._state["options"])
        threads = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        if threads.isascii() and threads.isdigit() and "config" not in options:
            for name in ("intra_op_threads", "inter_op_threads"):
                options.setdefault(name, int(threads))
        model = load(self._state["path"], **options)
        name = self._state["signature"]
        signature = model.default_signature if name is None else model.signatures[name]
        outputs = self._state["outputs"]
        if outputs is not None:
            signature = signature.select(*outputs)
        check_signature_is_lowered(signature)
        return signature


def _portable(op_libraries: Location | Iterable[Location]) -> list[str]:
    if not op_libraries:
        return []
    from tfcy._tensorflow.op_libraries import portable

    return portable(op_libraries)


def _listed(names: str | Iterable[str] | None) -> list[str] | None:
    if names is None:
        return None
    return [names] if isinstance(names, str) else list(names)


def _warn_of_bad_rows(rows: int, bad_rows: int) -> None:
    if bad_rows:
        _log.warning("%d of %d rows are bad, and have null outputs and a reason", bad_rows, rows)
