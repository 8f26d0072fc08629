"""CSV and JSON Lines as people save and type them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfcy
from tests.support import invalid
from tests.tables.support import doubling, echo, scored, shop, summing, weighing

CLEAN = "id,zip_code,price,count\n1,007,1.5,2\n2,é,-2,3\n"
EXPECTED = {"id": [1, 2], "total": [3, -6], "zip": ["007", "é"]}


def file(text, name="in.csv", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return name


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n", 1).strip(),
        *(CLEAN.replace(",", separator) for separator in ";\t|"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("price,count", " PRICE , Count"),
        "Prices, 2024\n\nBy,me\n" + CLEAN.replace(",", ";"),
        "Zip_code, Price, Count\n" + CLEAN,
        "price,,,\n,,,\n" + CLEAN,
        CLEAN.replace("2\n", "2\n\n  \n") + "\n,,,\n \n",
        CLEAN.replace("count\n", "count\n,,,\n\n"),
        CLEAN.replace("id,", '"Unit\nid",').replace("\n1", "\r\n1").replace("Unit\n", "\n"),
        CLEAN.replace("1.5,2", '" 1.5E+00",2.0').replace("-2,3", "\N{MINUS SIGN}2,+3"),
    ],
)
def test_another_spelling_gives_the_same_result(text):
    assert scored(shop(), file(text)) == EXPECTED


def test_what_is_ambiguous_takes_an_option():
    commas = file(CLEAN.replace(",", ";").replace(".", ","))
    with invalid("in.csv: column 'price': row 0 has '1,5', which is no float32; .*decimal"):
        scored(shop(), commas)
    assert scored(shop(), commas, {"decimal": ","}) == EXPECTED
    with invalid("row 0 has '1.5'"):
        scored(shop(), file(CLEAN), {"decimal": ","})
    assert scored(shop(), file(CLEAN.replace(",", " ")), {"separator": " "}) == EXPECTED
    for encoding in ("cp1252", "utf-16"):
        with invalid("set `encoding`"):
            scored(shop(), file(CLEAN, encoding=encoding))
        assert scored(shop(), "in.csv", {"encoding": encoding}) == EXPECTED


@pytest.mark.parametrize("before", [0, 40_000])
@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("9,1,2", "has 3 cell"),
        ("9", "has 1 cell"),
        ("9,1.5", "which is no int32"),
        ("9,about 3", "which is no int32"),
        ("9,1_0", "which is no int32"),
        (f"9,{2**70}", "which is no int32"),
        (f"9,{2**40}", "overflows"),
        ("9,NA", "is null"),
    ],
)
def test_a_bad_line_is_one_bad_row_in_its_place(before, line, words):
    text = "title\nid,x\n" + "00000000,1\n" * before + f"{line}\n\n1,2\n{line}\n"
    model = doubling(dtype="int32")
    result = scored(model, file(text), on_error="null")
    assert result["y"] == [2] * before + [None, 4, None]
    assert words in result["error"][before]
    with invalid(f"in.csv: .*row {before}\\b.*{words}"):
        scored(model, "in.csv")


def test_a_single_column():
    assert scored(echo(), file('Title\n\nx\na; b\nc; d\n""\nNone\n\n\n'))["y"] == [
        "a; b",
        "c; d",
        "",
        "None",
    ]
    assert scored(doubling(), file("x\n1\n\n3\n\n"), fill={"x": 2}) == {"y": [2, 4, 6, 4]}
    assert scored(doubling(), file("x\n1,5\n2\n"), {"decimal": ","}) == {"y": [3, 4]}
    with invalid("row 1 is null"):
        scored(doubling(), file("x\n1\n\n3\n"))


@pytest.mark.parametrize("filled", [1, 300_000])
@pytest.mark.parametrize("empty", [",", " , ", ",,,"])
def test_a_row_of_empty_cells(filled, empty, caplog):
    model, data = doubling(), "7,1\n" * filled
    around = file(f"id,x\n{empty}\n{data}{empty}\n\n{empty}\n")
    assert scored(model, around)["y"] == [2] * filled
    assert "in.csv: 3 empty row(s)" in caplog.text
    assert scored(model, around, fill={"x": 0})["y"] == [0, *[2] * filled, 0, 0]
    assert scored(model, around, on_error="null")["y"] == [None, *[2] * filled, None, None]
    with invalid(f"row {filled} is null"):
        scored(model, file(f"id,x\n{data}{empty}\n{data}"))


@pytest.mark.parametrize(
    "text",
    [
        "Preise, netto\n\nName, Vorname;x\na;1,5\nb;2,5\n",
        "Name, Vorname;x\r\na;1,5\r\nb;2,5\r\n",
        '"Name, Vorname"\tx\na\t1,5\nb\t2,5\n',
        "x\nName, Vorname|x\na|1,5\nb|2,5\n",
    ],
)
def test_a_header_with_more_than_one_possible_separator(text):
    result = scored(doubling(), file(text), {"decimal": ","})
    assert result == {"Name, Vorname": ["a", "b"], "y": [3, 5]}


def test_a_matrix_whose_header_has_more_than_one_possible_separator():
    text = "a, cm;b;c\n" + "1,0;2,0;3,0\n" * 3
    assert scored(weighing(), file(text), {"decimal": ","}) == {"y": [321] * 3}


def test_a_backslash_escapes_only_in_a_quoted_cell_of_spark():
    cells = {
        r"C:\new\t.txt": r"C:\new\t.txt",
        r"\\server\share\ ": r"\\server\share\ ",
        r'"say \"hi\", now"': 'say "hi", now',
        r'"a, \\b\\"': "a, \\b\\",
        r"5\" wide": r"5\" wide",
        '"two\nlines \\""': 'two\nlines "',
    }
    text = "id,x\n" + "".join(f"1,{cell}\n" for cell in cells)
    assert scored(echo(), file(text))["y"] == list(cells.values())
    assert scored(echo(), file('id,x\n1,"C:\\dir\\"\n2,"\\\\"\n'))["y"] == ["C:\\dir\\", "\\\\"]


def test_quotes_that_were_typed_as_text_stay():
    assert scored(echo(), file('id,x\n1,"Big" Joe\n2,"a, b"\n'))["y"] == ['"Big" Joe', "a, b"]


def test_a_tsv_file_of_one_column_need_not_quote():
    assert scored(echo(), file('x\n"open\nb, c\n', "in.tsv"))["y"] == ['"open', "b, c"]


def test_quoted_lines_across_blocks():
    cells = [f'{i}\r\n"\n' * (i % 50) for i in range(20_000)]
    pd.DataFrame({"id": 1, "x": [f"<{cell}>" for cell in cells]}).to_csv("in.csv", index=False)
    assert [cell[1:-1] for cell in scored(echo(), "in.csv")["y"]] == cells


@pytest.mark.parametrize("rest", ["a" * (18 << 20), '"' + "a\n" * (9 << 20)], ids=["line", "quote"])
def test_a_row_beyond_the_limit(rest):
    with invalid("longer than the limit of 16 MiB"):
        scored(echo(), file(f"id,x\n1,{rest}"))


@pytest.mark.parametrize(
    ("dtype", "rows"),
    [
        ("string", [["a", "it's"], ['"b" [c], d\\', "é\n"], ["", "None"]]),
        ("float64", [[1.0, -2.5], [1e-9, 3e20], [float("inf"), -1.0]]),
        ("int64", [[1, -2], [2**60 + 1, 0]]),
        ("bool", [[True, False]]),
        ("int64", [[[1, 2], [3, 4]]]),
        ("float64", [list(map(float, range(200)))]),
    ],
)
@pytest.mark.parametrize(
    "as_cell",
    [list, tuple, np.array, lambda row: list(np.array(row)), lambda row: repr(np.array(row))],
    ids=["list", "tuple", "array", "list of NumPy's values", "repr"],
)
def test_lists_as_pandas_writes_them(dtype, rows, as_cell):
    pd.DataFrame({"id": 1, "x": list(map(as_cell, rows))}).to_csv("in.csv", index=False)
    assert scored(echo([None] * np.ndim(rows), dtype), "in.csv")["y"] == rows


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        (str(np.zeros(2000)), "NumPy has shortened"),
        ("[1, None]", "null"),
        *(
            (cell, "is not a list")
            for cell in ("[1 2", "[1] [2]", "[1)", "[exit(1)]", "[1,5 2,5]", "(5)")
        ),
    ],
)
def test_a_bad_list_is_a_bad_row(cell, words):
    pd.DataFrame({"id": 1, "x": ["[1 2]", cell, "[3]"]}).to_csv("in.csv", index=False)
    result = scored(summing(), "in.csv", on_error="null")
    assert result["y"] == [3, None, 3]
    assert words in result["error"][1]


def test_quotes():
    assert scored(echo(), file('id,x\n1,"a\n""b"" c:\\d"\n2,"e\n"\n'))["y"] == [
        'a\n"b" c:\\d',
        "e\n",
    ]
    assert scored(echo(), file('id,x\n1,"a \\"b\\" c"\n'))["y"] == ['a "b" c']
    assert scored(echo(), file('id\tx\n1\t"a" b\n', "in.tsv"))["y"] == ['"a" b']
    with invalid("a quote is never closed"):
        scored(echo(), file('id,x\n1,"a\n2,b\n3,c\n'))


def test_a_repeated_name():
    with invalid("'x' could be any"):
        scored(doubling(), file("x,x\n1,2\n"))
    assert scored(weighing(), file("lag,lag,lag\n1,2,3\n")) == {"y": [321]}


@pytest.mark.parametrize(
    "head", ["a;b;c\n", "0;1;2\n", "", "Report\n\na;b;c\n", "Report;;\na;b;c\n"]
)
def test_a_matrix_with_any_header(head):
    assert scored(weighing(), file(f"{head}1.0;2;3\n4;TRUE;false\n")) == {"y": [321, 14]}


@pytest.mark.parametrize(
    ("first", "expected"),
    [("inf,0,0", np.inf), ("True,0.0,0", 1), (",1.0,1", 110), (",,", 0), ("0.5", None)],
)
def test_the_first_row_of_a_matrix_without_a_header_is_data(first, expected):
    text = f"{first}\n" + "1.0,2,3\n" * 3
    result = scored(weighing(), file(text), fill={"x": 0}, on_error="null")
    assert result["y"] == [expected, 321, 321, 321]


def test_other_files_without_a_plain_header(caplog):
    assert scored(weighing(), file("1,0;2,0;3,0\n" * 2), {"decimal": ","}) == {"y": [321, 321]}
    assert scored(summing(), file('"[1,2]"\n"[3]"\n')) == {"y": [3, 3]}
    assert scored(doubling(), file("# x,k\n1,2\n")) == {"k": [2], "y": [2]}
    assert scored(weighing(), file("id,2021,2022,2023\na,1.0,2,3\n"))["y"] == [321]
    assert scored(echo(), file(",review\n0,x\n1,good\n"))["y"] == ["x", "good"]
    with invalid("could be a header or data"):
        scored(weighing(), file("a,1.0,2.0,3.0\nb,1.0,2.0,3.0\n"))
    assert not caplog.text
    scored(doubling(), file("Report\n\nid,x\n1,2\n"))
    assert "1 row(s) above the header" in caplog.text


def test_quotes_do_not_join_rows_in_silence():
    assert scored(echo(), file('x,k\n"55\\"",a\nb,c\nd,", e"\n'))["y"] == ['55"', "b", "d"]
    with invalid("could each be a row"):
        scored(echo(), file('k\tx\n1\t"Nice TV\n2\tb\n3\tscreen 55"\n', "in.tsv"))
    with pytest.raises(tfcy.errors.DataLossError, match="cut short"):
        scored(echo(), file('k\tx\n1\t"say ""hi"""\n2\t"a ""b', "in.tsv"))


def test_a_json_array_with_a_byte_order_mark_or_a_cut():
    assert scored(doubling(), file('\ufeff[{"x": 1}, {"x": 2}]', "in.json")) == {"y": [2, 4]}
    with pytest.raises(tfcy.errors.DataLossError, match="cut short"):
        scored(doubling(), file('[{"x": 1},\n{"x": 2},\n', "in.json"))


def test_a_matrix_beside_pandas_index_or_under_a_doubtful_header():
    assert scored(weighing(), file(",a,b,c\n9,1,2,3\n")) == {"Unnamed: 0": [9], "y": [321]}
    with invalid("could be a header or data"):
        scored(weighing(), file("2021,2022,2023\n1,2,3\n"))


def test_kept_text_gets_a_type_only_if_nothing_is_lost():
    rows = "1,1,1,1,true,1\n" * 30_000 + f"2,007,2.5,{10**25},FALSE,1\n"
    result = scored(doubling(), file(f"id,zip,size,long,flag,x\n{rows}"))
    last = [column[-1] for column in result.values()]
    assert [(item, type(item)) for item in last[:-1]] == [
        (item, type(item)) for item in (2, "007", 2.5, str(10**25), False)
    ]
    tfcy.Predictor(doubling()).score_files(file("size,x\n1.50,1\n"), "out.csv")
    assert Path("out.csv").read_text().split()[1] == '"1.50",2'


def lines(*rows):
    return file("\n".join(rows), "in.jsonl")


def test_json_values_as_the_dtype_asks():
    model = doubling(dtype="int32")
    assert scored(model, lines('\ufeff{"x": 1}\r', "  ", '{"X2": 0, "x": 2.0}', '{"x": "3"}'))[
        "y"
    ] == [2, 4, 6]
    assert scored(model, lines('[{"x": 1},', '{"x": 2}]'))["y"] == [2, 4]
    with invalid("column 'x': row 1 has '1.5'"):
        scored(model, lines('{"x": 1}', '{"x": 1.5}'))
    texts = lines('{"x": "2024-01-02"}', '{"x": {"b64": "YQ=="}}', '{"x": "[1]"}')
    assert scored(echo(), texts)["y"] == ["2024-01-02", "a", "[1]"]
    kept = scored(model, lines('{"x": 1, "t": "10:00:00", "d": "01-02-2024", "o": {"k": [1]}}'))
    assert kept == {"t": ["10:00:00"], "d": ["01-02-2024"], "o": [{"k": [1]}], "y": [2]}


def test_a_late_key_or_fraction_is_not_lost():
    result = scored(doubling(), lines(*['{"x": 1}'] * 30_000, '{"x": 1.5, "late": 1}'))
    assert (result["y"][-1], result["late"][-1]) == (3, 1)


@pytest.mark.parametrize("line", ['{"x": [1', "7", '{"x": "a"}', '{"x": [1, "a"]}', '{"x": true}'])
def test_a_bad_json_line_is_one_bad_row(line):
    path = lines('{"x": [1, 2]}', line, '{"x": [3]}')
    assert scored(summing(), path, on_error="null", fill={"x": 0})["y"] == [3, None, 3]
    with pytest.raises(tfcy.errors.OpError, match=r"in.jsonl: .*(line|row|value) \d"):
        scored(summing(), path)
