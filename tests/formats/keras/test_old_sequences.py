"""Recurrent layers and attention mean what they meant to the version of Keras that wrote them."""

import numpy as np
import pytest

import tfcy
from tests.formats.keras.writing import layer, sequential, write_h5
from tfcy.errors import DataLossError, UnimplementedError

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-2, 2, (2, 4, 3)).astype(np.float32)
X[0, 0] = X[1, 2:] = 0
KEPT = X.any(-1, keepdims=True)
SOURCE = layer("InputLayer", "x", batch_input_shape=[None, None, 3], dtype="float32")
MASKING = layer("Masking", "masking", mask_value=0.0)


def random(*shapes):
    return [RANDOM.uniform(-1, 1, shape).astype(np.float32) for shape in shapes]


def functional(*calls, results=1):
    """Describe a model of layers, each with the names of its inputs. The last gives the outputs."""
    layers = [
        {**x, "name": x["config"]["name"], "inbound_nodes": [node] if node else []}
        for x, *names in calls
        for node in [[[name, 0, 0, {}] for name in names]]
    ]
    config = {
        "name": "model",
        "layers": layers,
        "input_layers": [[x["name"], 0, 0] for x in layers if not x["inbound_nodes"]],
        "output_layers": [[layers[-1]["name"], 0, i] for i in range(results)],
    }
    return {"class_name": "Model", "config": config}


@pytest.fixture
def run(tmp_path):
    def results(description, weights, version, **inputs):
        with tfcy.load(write_h5(tmp_path / "old.h5", description, weights, version)) as model:
            return [y for _, y in sorted(model(x=X, **inputs).items())]

    return results


def simple_states(x, weights, h, kept=KEPT):
    """Return the state of a SimpleRNN after each step."""
    kernel, recurrent_kernel, bias = weights
    states = []
    for t in range(x.shape[1]):
        h = np.where(kept[:, t], np.tanh(x[:, t] @ kernel + h @ recurrent_kernel + bias), h)
        states.append(h)
    return np.stack(states, 1)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_a_gru_of_keras_2_0_resets_early_and_has_gates_of_slope_one_fifth(run):
    kernel, recurrent_kernel, bias = weights = random((3, 6), (2, 6), 6)
    arguments = {"units": 2, "recurrent_activation": "hard_sigmoid", "implementation": 0}
    gru = layer("GRU", "gru", **arguments, unroll=False, dropout=0.2, recurrent_dropout=0.2)
    h = np.zeros((2, 2))
    for step in np.moveaxis(X @ kernel + bias, 1, 0):
        gates = np.clip(0.2 * (step[:, :4] + h @ recurrent_kernel[:, :4]) + 0.5, 0, 1)
        keep, reset = np.split(gates, 2, 1)
        h = keep * h + (1 - keep) * np.tanh(step[:, 4:] + (reset * h) @ recurrent_kernel[:, 4:])
    assert_close(run(sequential(SOURCE, gru), {"gru": weights}, "2.0.8")[0], h)


@pytest.mark.parametrize(("version", "shows_state"), [("2.2.4", True), ("2.3.1", False)])
def test_a_masked_first_step_once_gave_the_initial_state(run, version, shows_state):
    h, *weights = random((2, 2), (3, 2), (2, 2), 2)
    state = layer("InputLayer", "h", batch_input_shape=[None, 2], dtype="float32")
    rnn = layer("SimpleRNN", "rnn", units=2, return_sequences=True)
    model = functional([SOURCE], [state], [MASKING, "x"], [rnn, "masking", "h"])
    expected = simple_states(X, weights, h)
    expected[0, 0] *= shows_state
    assert_close(run(model, {"rnn": weights}, version, h=h)[0], expected)


@pytest.mark.parametrize(("version", "zeroes"), [("2.2.4", False), ("2.2.4-tf", True)])
def test_only_tensorflows_bidirectional_zeroes_masked_steps(run, version, zeroes):
    weights = random(*[(3, 2), (2, 2), 2] * 2)
    rnn = layer("SimpleRNN", "rnn", units=2, return_sequences=True)
    both = layer("Bidirectional", "both", layer=rnn, merge_mode="sum")
    h = np.zeros((2, 2))
    backward = simple_states(X[:, ::-1], weights[3:], h, KEPT[:, ::-1])[:, ::-1]
    expected = (simple_states(X, weights[:3], h) + backward) * (KEPT if zeroes else 1)
    assert_close(run(sequential(SOURCE, MASKING, both), {"both": weights}, version)[0], expected)


@pytest.mark.parametrize(("version", "order"), [("2.1.6", -1), ("2.2.4", 1)])
def test_a_stack_once_returned_its_last_cells_state_first(run, version, order):
    weights = random((3, 2), (2, 2), 2, (2, 4), (4, 4), 4)
    cells = [layer("SimpleRNNCell", "cell", units=units) for units in (2, 4)]
    rnn = layer("RNN", "rnn", cell=layer("StackedRNNCells", "all", cells=cells), return_state=True)
    every = np.ones_like(KEPT)
    first = simple_states(X, weights[:3], np.zeros((2, 2)), every)
    second = simple_states(first, weights[3:], np.zeros((2, 4)), every)
    actual = run(functional([SOURCE], [rnn, "x"], results=3), {"rnn": weights}, version)
    for y, states in zip(actual, [second, *[first, second][::order]], strict=True):
        assert_close(y, states[:, -1])


@pytest.mark.parametrize(("version", "is_masked"), [("3.15.0", True), ("3.16.0", False)])
def test_a_recurrent_layer_passes_its_mask_on_before_keras_3_16(run, version, is_masked):
    weights = {"a": random((3, 2), (2, 2), 2), "b": random((2, 2), (2, 2), 2)}
    a, b = (layer("SimpleRNN", name, units=2, return_sequences=True) for name in weights)
    h = np.zeros((2, 2))
    expected = simple_states(
        simple_states(X, weights["a"], h), weights["b"], h, KEPT | (not is_masked)
    )
    assert_close(run(sequential(SOURCE, MASKING, a, b), weights, version)[0], expected)


def test_attention_was_once_causal_by_its_arguments(run):
    attention = layer("Attention", "attention", causal=True, use_scale=False)
    weights = np.tril(np.exp(X @ X.swapaxes(1, 2)))
    expected = weights / weights.sum(-1, keepdims=True) @ X
    assert_close(run(functional([SOURCE], [attention, "x", "x"]), {}, "2.4.0")[0], expected)


@pytest.mark.parametrize(
    ("description", "error", "message"),
    [
        (layer("LSTM", "y", units=2, stateful=True), UnimplementedError, "batch is not fixed"),
        (layer("LSTM", "y", units=2, num_constants=1), UnimplementedError, "num_constants"),
        (layer("LSTM", "y", units=-1), DataLossError, "units"),
        (layer("LSTM", "y", units=10**8), DataLossError, "'y'"),
        (layer("RNN", "y", cell=layer("StackedRNNCells", "s", cells=[])), DataLossError, "'y'"),
        (layer("ConvLSTM2D", "y", filters=2, kernel_size=3), DataLossError, "needs 5 axes"),
    ],
)
def test_a_layer_that_cannot_be_run_is_named(run, description, error, message):
    with pytest.raises(error, match=message):
        run(sequential(SOURCE, description), {"y": random((3, 8), (2, 8), 8)}, "2.2.4")
