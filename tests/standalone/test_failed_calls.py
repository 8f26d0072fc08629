"""A failed call writes nothing, and a table's bad rows reach the interpreter one at a time."""

import numpy as np
import pytest

import tfcy
from tests.standalone.saved import Stateful
from tests.standalone.test_state import MATRIX, load, write_model
from tfcy import errors
from tfcy._compiler.interpreter import Interpreter


@pytest.mark.parametrize("kind", ["strided", "overlapping", "empty"])
def test_any_array_that_does_not_fit_keeps_a_call_from_writing(tmp_path, kind):
    double, x = load(write_model(tmp_path / "model")).signatures["double"], np.eye(64, dtype="f4")
    out = {
        "strided": np.empty((6, 48), "f4")[::2],
        "overlapping": x.reshape(-1)[:96].reshape(2, 48),
        "empty": np.empty((0, 48), "f4"),
    }[kind]
    with pytest.raises(errors.InvalidArgumentError, match="but the output has"):
        double.run(x, out={"y0": out})
    double.run(x, out={"y0": (out := np.empty((128, 48), "f4")[::2])})
    np.testing.assert_array_equal(out, MATRIX * 2)


def test_only_the_bad_rows_of_a_table_are_interpreted(tmp_path, monkeypatch):
    saved = Stateful()
    texts = saved.input("texts", "O", [None])
    saved.sign([texts], [saved.add("StringToNumber", texts, out_type="f4")])
    predictor = tfcy.Predictor(saved.save(tmp_path / "model"), on_error="null")
    interpreted, run = [], Interpreter.run

    def noting(self, feeds, check_deadline):
        interpreted.append(feeds[0].tolist())
        return run(self, feeds, check_deadline)

    monkeypatch.setattr(Interpreter, "run", noting)
    scores = predictor({"texts": ["1", "a", *["2"] * 20, "b"]})["y0"]
    assert interpreted == [[b"a"], [b"b"]]
    assert np.nansum(scores) == 41
