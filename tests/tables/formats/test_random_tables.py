"""Random tables, as pandas, Polars and pyarrow write them, keep their rows and their values."""

import csv
import datetime
import json
import random
from decimal import Decimal
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import tfcy
from tests.tables.formats.writing import PACKERS, WRITERS
from tests.tables.support import doubling, echo
from tfcy._tables.formats import csv_syntax

TABLES = 12
_PIECES = [*"ab ,;\t|\"'\\\n=é\U0001f600[]{}", "\r\n", '\\"', "\\n", "NA", "null", "x"]
_CODES = ["1.1", "1.10", "1", "1.0", "007", "+49", "1e5", str(10**30), "0.1234567890123456789012"]
_FIRST_DAY = datetime.datetime(1, 1, 1)
KINDS = {
    "integer": (pa.int64(), lambda r: r.randint(-(2**63), 2**63 - 1) >> r.choice([0, 8, 60])),
    "float": (pa.float64(), lambda r: r.gauss(0, 1) * 10 ** r.randint(-9, 9)),
    "bool": (pa.bool_(), lambda r: r.random() < 0.5),
    "text": (pa.string(), lambda r: "".join(r.choices(_PIECES, k=r.randint(1, 6))) + "z"),
    "code": (pa.string(), lambda r: r.choice(_CODES)),
    "decimal": (pa.decimal128(28, 20), lambda r: Decimal(r.randrange(10**26, 10**27)).scaleb(-20)),
    "time": (pa.timestamp("us"), lambda r: _FIRST_DAY + datetime.timedelta(r.uniform(0, 3.6e6))),
    "list": (pa.list_(pa.int64()), lambda r: [r.getrandbits(63) for _ in range(r.randint(1, 3))]),
}
# Text has no types for the others, so each library spells them in its own way.
_IN_TEXT = ["integer", "float", "bool", "text", "code"]


def _pandas(table):
    return table.to_pandas(types_mapper=pd.ArrowDtype)


def _pandas_json(table, path):
    frame = pd.DataFrame(table.to_pydict(), dtype=object)
    frame.to_json(path, orient="records", lines=True, double_precision=15)


LIBRARIES = {
    "pandas.parquet": lambda t, path: _pandas(t).to_parquet(path),
    "pandas.arrow": lambda t, path: _pandas(t).to_feather(path),
    "pandas.csv": lambda t, path: _pandas(t).to_csv(path, index=False),
    "pandas.tsv": lambda t, path: _pandas(t).to_csv(path, index=False, sep="\t"),
    "pandas.jsonl": _pandas_json,
    "polars.parquet": lambda t, path: pl.from_arrow(t).write_parquet(path),
    "polars.arrow": lambda t, path: pl.from_arrow(t).write_ipc(path),
    "polars.arrows": lambda t, path: pl.from_arrow(t).write_ipc_stream(path),
    "polars.csv": lambda t, path: pl.from_arrow(t).write_csv(path, separator=";"),
    "polars.tsv": lambda t, path: pl.from_arrow(t).write_csv(path, separator="\t"),
    "polars.jsonl": lambda t, path: pl.from_arrow(t).write_ndjson(path),
    "pyarrow.parquet": lambda t, path: pq.write_table(t, path, row_group_size=3, flavor="spark"),
    "pyarrow.arrow": WRITERS["arrow"],
    "pyarrow.arrows": WRITERS["arrows"],
    "pyarrow.csv": WRITERS["csv"],
    "pyarrow.tsv": lambda t, path: pyarrow.csv.write_csv(
        t, path, pyarrow.csv.WriteOptions(delimiter="\t")
    ),
}


def random_table(r, kinds):
    """Return a table with the input 'x'. Some of its cells are null, and some whole rows."""
    is_null = [r.random() < 0.15 for _ in range(r.choice([1, 2, 5, 40]))]
    is_null[r.randrange(len(is_null))] = None  # This row has every value.
    makers = {name: KINDS[name] for name in r.sample(kinds, r.randint(0, len(kinds)))}
    makers["x"] = pa.float64(), lambda r: float(r.randint(1, 99))
    columns = {}
    for name in r.sample(list(makers), len(makers)):
        kind, make = makers[name]
        absent = (null is not None and (null or r.random() < 0.15) for null in is_null)
        columns[name] = pa.array([None if gone else make(r) for gone in absent], kind)
    return pa.table(columns)


def read_output(path):
    if path.endswith(".parquet"):
        return pq.read_table(path).to_pylist()
    if path.endswith(".arrow"):
        return pa.ipc.open_file(path).read_all().to_pylist()
    with Path(path).open(newline="", encoding="utf-8") as lines:
        if path.endswith(".csv"):
            return [{k: v or None for k, v in row.items()} for row in csv.DictReader(lines)]
        return [json.loads(line, parse_float=Decimal) for line in lines]


def is_same(got, wanted):
    """Compare a value with the original. Text may stand for a value, and a number for its text."""
    if got is None or wanted is None:
        return got is wanted
    if isinstance(wanted, str):
        return str(got) == wanted or (wanted, got) == ("1", 1.0)
    if isinstance(got, str):
        parsers = {
            bool: lambda text: json.loads(text.lower()),
            list: json.loads,
            datetime.datetime: datetime.datetime.fromisoformat,
        }
        return parsers.get(type(wanted), type(wanted))(got) == wanted
    return (float(got) if isinstance(wanted, float) else got) == wanted


@pytest.mark.parametrize("name", LIBRARIES)
def test_rows_and_kept_values_survive_a_job(name):
    predictor = tfcy.Predictor(doubling(), fill={"x": 0})
    kinds = _IN_TEXT if name.endswith(("sv", "jsonl")) else list(KINDS)
    if name == "pandas.jsonl":  # pandas itself rounds floats there.
        kinds = [kind for kind in kinds if kind != "float"]
    for seed in range(TABLES):
        r = random.Random(f"{name} {seed}")
        first = random_table(r, kinds)
        parts = [first, first.take([*range(len(first))][::-1])][: r.randint(1, 2)]
        paths = []
        for number, part in enumerate(parts):
            LIBRARIES[name](part, name)
            ending = r.choice(list(PACKERS))
            paths.append(Path(f"{number}.{name}{ending}"))
            paths[-1].write_bytes(PACKERS[ending](Path(name).read_bytes()))
        output = f"out.{['parquet', 'arrow', 'csv', 'jsonl'][seed % 4]}"
        predictor.score_files(paths, output, raw_csv=True)
        wanted = pa.concat_tables(parts).to_pylist()
        rows = read_output(output)
        assert len(rows) == len(wanted), seed
        for row, original in zip(rows, wanted, strict=True):
            original["y"] = 2 * (original.pop("x") or 0.0)
            assert row.keys() == original.keys(), seed
            assert all(is_same(row[key], original[key]) for key in row), (seed, row, original)


@pytest.mark.parametrize("is_from_spark", [False, True])
def test_quoted_cells_are_read_wherever_a_block_ends(is_from_spark, monkeypatch):
    monkeypatch.setattr(csv_syntax, "BLOCK_SIZE", 23)
    predictor = tfcy.Predictor(echo(), keep=["k"])
    for seed in range(60):
        r = random.Random(seed)
        separator, line_end = r.choice(",;\t|"), r.choice(["\n", "\r\n", "\r"])
        cells = ['say "hi" now', *(KINDS["text"][1](r) for _ in range(19))]
        r.shuffle(cells)
        text = f"k{separator}x{line_end}"
        for at, cell in enumerate(cells):
            if {*cell} & {separator, '"', "\r", "\n"}:
                escaped = cell.replace("\\", "\\\\").replace('"', '\\"')
                cell = '"{}"'.format(escaped if is_from_spark else cell.replace('"', '""'))
            text += cell + (line_end if at % 2 else separator)
        Path("in.csv").write_bytes(text.encode())
        predictor.score_files("in.csv", "out.parquet")
        assert pq.read_table("out.parquet").to_pydict() == {"k": cells[::2], "y": cells[1::2]}, seed
