"""The reader of JSON arrays must agree with Python's parser, on every text."""

import json

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tfcy.errors import InvalidArgumentError
from tfcy.serving.protocols import json_arrays, json_text


def as_lists(item):
    if isinstance(item, dict):
        return {key: as_lists(part) for key, part in item.items()}
    if isinstance(item, list):
        return list(map(as_lists, item))
    return item.tolist() if isinstance(item, np.ndarray) else item


@pytest.mark.parametrize("spelling", ["{!r}", "{:.7g}", "{:.19g}", "{:.30e}", "{:.25f}"])
def test_every_number_is_the_nearest_double(spelling):
    random = np.random.default_rng(0)
    values = random.standard_normal(100_000) * 10.0 ** random.integers(-30, 30, 100_000)
    ties = ["9007199254740993.0", "1.00000000000000011102230246251565", "-0.0", "5e-324", "1e-400"]
    text = ",".join([*ties, *map(spelling.format, values.tolist())])
    _, [array] = json_arrays.extract(f'{{"x": [{text}]}}'.encode())
    assert array.tobytes() == np.array([float(item) for item in text.split(",")]).tobytes()


def test_shapes_and_types():
    text = b'{"a": [[1, -2],\n [3, 4]], "b\\":[1]": [1, 2.5], "c": [[1], [2, 3]], "d": [1, true]}'
    document = json_text.parse_with_arrays(text)
    kinds = [getattr(value, "dtype", list) for value in document.values()]
    assert (kinds, as_lists(document)) == ([np.int64, np.float64, list, list], json.loads(text))


def test_many_arrays_and_named_numbers():
    rows = [{"x": [i, [float("nan"), -float("inf")][i % 2]], "n": [i]} for i in range(3000)]
    text = json.dumps({"rows": rows})
    marked, arrays = json_arrays.extract(text.encode())
    document = json_text.parse_marked(text.encode(), marked, arrays)
    assert len(arrays) == 6000
    np.testing.assert_equal(as_lists(document), {"rows": rows})


_TOKENS = [
    "[",
    "[",
    "]",
    "]",
    ",",
    ",",
    "1",
    "0",
    "-",
    ".5",
    "e",
    "E+",
    " ",
    '"',
    "\\",
    ":",
    "9" * 18,
    "Infinity",
]


@given(st.lists(st.sampled_from([*_TOKENS, '"\\u00000"', '{"k":', "}", "\0"]), max_size=12))
@example(["[1,[2]]"])
@example(["[[1],2]"])
@example(["[[[1]],[1]]"])
@example(['[1],"y":"\\u00000"'])
@example(["[1]2"])
@settings(max_examples=3000, deadline=None)
def test_it_accepts_just_what_python_does(tokens):
    for text in (f'{{"x":{"".join(tokens)}}}', f'{{"x":[{"".join(tokens)}]}}'):
        try:
            expected = json_text.parse(text.encode())
        except InvalidArgumentError:
            with pytest.raises(InvalidArgumentError):
                json_text.parse_with_arrays(text.encode())
        else:
            actual = json_text.parse_with_arrays(text.encode())
            if getattr(actual["x"], "dtype", None) == np.float64:
                expected["x"] = np.float64(expected["x"]).tolist()
            assert as_lists(actual) == expected
