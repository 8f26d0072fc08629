import gzip
import struct

import numpy as np
import pytest
from PIL import Image

import tfcy
from tests.oracle import training_cases as cases
from tests.support import ROOT, assert_same, invalid, run_python
from tfcy import errors, nn, ops, train
from tfcy.data import Dataset


def compiled(last="softmax"):
    model = cases.classifier(nn, nn.Sequential, last)
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


@pytest.mark.parametrize("name", cases.TRAININGS)
def test_ten_steps_match_keras(expected, name):
    weights, results = expected["trainings"][name]
    model = cases.classifier(nn, nn.Sequential, cases.TRAININGS[name][2])
    model.set_weights(weights)
    assert_same(cases.ten_steps(model, train, name), results, rtol=2e-6, atol=1e-6)
    assert all(np.abs(a - b).max() > 1e-4 for a, b in zip(weights, results["weights"], strict=True))


@pytest.mark.slow
def test_the_example_reaches_97_percent_and_tensorflow_agrees(tmp_path):
    run_python(
        """
        import runpy, sys
        example = runpy.run_path("examples/train_digits.py")
        assert "tensorflow" not in sys.modules
        x, y = example["held_out_x"], example["held_out_y"]
        ours = example["network"].predict(x)
        assert np.mean(ours.argmax(1) == y) >= 0.97
        assert_same(tfcy.load(sys.argv[1])(x)["output_0"], ours, atol=1e-6)
        import tensorflow as tf
        theirs = tf.saved_model.load(sys.argv[1]).signatures["serving_default"](image=x)
        assert_same(theirs["output_0"].numpy(), ours, atol=1e-6)
        """,
        tmp_path / "model",
    )


def test_arrays_datasets_and_iterators_train_alike():
    x, y = cases.images()
    dataset, models = Dataset.from_tensor_slices((x, y)).batch(16), [compiled() for _ in range(4)]
    for model in models:
        model.set_weights(models[0].get_weights())
    histories = [
        models[0].fit(x, y, 16, 2, 0, shuffle=False, validation_data=(x[:5], y[:5])),
        models[1].fit(dataset, epochs=2, verbose=0, validation_data=(x[:5], y[:5])),
    ]
    assert histories[0] == histories[1]
    assert list(histories[0].history) == ["loss", "accuracy", "val_loss", "val_accuracy"]
    models[2].fit(dataset.repeat(), epochs=3, steps_per_epoch=2, verbose=0)
    models[3].fit(dataset.repeat(2).as_numpy_iterator(), verbose=0)
    for model in models:
        assert_same(model.get_weights(), models[0].get_weights())
    assert_same(models[0].predict(dataset), models[0].predict(x, batch_size=16))
    assert models[0].predict(x[:0]).shape == (0, 5)


@pytest.mark.parametrize("rows", [0, 2])
def test_a_wrong_shape_is_named_as_it_was_given(rows):
    model = nn.Sequential([nn.Input((4,)), nn.Dense(3)])
    with invalid(rf"expected x of shape \(None, 4\), got \({rows}, 5\)"):
        model.predict(np.zeros((rows, 5), np.float32))


def test_an_empty_batch_is_predicted_with_onednn_on():
    code = """
        from tfcy import nn
        model = nn.Sequential([nn.Input((6, 6, 1)), nn.Conv2D(3, 3)])
        empty = np.zeros((0, 6, 6, 1), np.float32)
        assert model.predict(empty).shape == (0, 4, 4, 3)
        batches = iter([tfcy.Tensor(empty), np.ones((2, 6, 6, 1), np.float32)])
        assert model.predict(batches).shape == (2, 4, 4, 3)
    """
    run_python(code, env={"TF_ENABLE_ONEDNN_OPTS": "1"})


def test_train_on_batch_returns_the_values_before_its_step():
    model, batch = compiled(), cases.images()
    before = model.evaluate(*batch, batch_size=40, verbose=0, return_dict=True)
    assert model.train_on_batch(*batch, return_dict=True) == pytest.approx(before)
    assert model.evaluate(*batch, verbose=0)[0] < before["loss"]


def test_a_head_trains_on_a_frozen_model_and_is_exported_with_it(tmp_path):
    base = tfcy.load(ROOT / "examples" / "digits" / "model")
    held_out = np.load(ROOT / "examples" / "digits" / "held_out.npz")
    images, is_odd = held_out["images"].astype(np.float32), held_out["labels"] % 2
    batches = Dataset.from_tensor_slices((images, is_odd)).batch(30)
    head = nn.Sequential([nn.Dense(1)])
    head.compile(train.Adam(0.05), "mse", metrics=["accuracy"])
    features = batches.map(lambda x, y: (base(x)["probabilities"], y))
    assert head.fit(features, epochs=8, verbose=0).history["accuracy"][-1] > 0.95
    whole = tfcy.function(lambda x: head(base(x)["probabilities"]), [tfcy.TensorSpec([None, 8, 8])])
    tfcy.save(whole, tmp_path / "whole")
    assert_same(
        tfcy.load(tmp_path / "whole")(images)["output_0"], head.predict(features), atol=1e-5
    )


def test_sizes_that_the_input_leaves_open_may_vary():
    model = nn.Sequential([nn.Input((None, 3)), nn.Dense(2)])
    model.compile("sgd", "mse")
    for length in (2, 5):
        assert model.train_on_batch(np.ones((4, length, 3)), np.ones((4, length, 2), int)) > 0
    weights = model.get_weights()
    with invalid("differ in shape"):
        model.train_on_batch(np.ones((4, 5, 3)), np.ones((4, 1, 2), int))
    assert_same(model.get_weights(), weights)


def test_changes_to_layers_reach_the_next_step():
    inner, x = nn.Sequential([nn.Dense(2)]), np.arange(4.0)
    model = nn.Sequential([nn.Input([1]), inner, nn.Dense(1)])
    model.compile("sgd", "mse")
    model.train_on_batch(x, x + 1)
    before, inner.trainable = model.get_weights(), False
    model.train_on_batch(x, x + 1)
    assert [(a == b).all() for a, b in zip(before, model.get_weights(), strict=True)] == [
        1,
        1,
        0,
        0,
    ]
    model.optimizer = train.SGD(0)
    assert model.train_on_batch(x, x) == model.train_on_batch(x, x)
    model.predict(x)
    model.layers[-1].activation = ops.zeros_like
    assert not model.predict(x).any()
    with pytest.raises(TypeError, match="no custom layers"):
        type("Custom", (nn.Dense,), {"call": None})


def test_a_loss_function_gets_targets_like_the_predictions():
    x = np.random.default_rng(0).normal(size=(64, 3))
    model = nn.Sequential([nn.Dense(1)])
    model.compile(train.SGD(0.2), lambda t, p: (t - p) ** 2, metrics=[lambda t, p: abs(t - p)])
    assert model.fit(x, x @ [1, 2, 3], epochs=30, verbose=0).history["<lambda>"][-1] < 1e-3


def test_dropout_acts_only_in_training():
    layer, x = nn.Dropout(0.25, seed=1), np.ones((100, 100), np.float32)
    assert_same(layer(x).numpy(), x)
    traced = tfcy.function(lambda x: layer(x, training=True))
    masks = [layer(x, training=True).numpy(), traced(x).numpy(), traced(x).numpy()]
    assert len({mask.tobytes() for mask in masks}) == 3
    for mask in masks:
        assert set(np.unique(mask)) == {0, np.float32(1 / 0.75)}
        assert mask.mean() == pytest.approx(1, abs=0.03)
    assert_same(nn.Dropout(0.25, seed=1)(x, training=True).numpy(), masks[0])


def test_initial_weights_are_glorots_and_follow_the_seed():
    def kernels(seed):
        ops.random.set_seed(seed)
        model = nn.Sequential([nn.Conv2D(20, 3, input_shape=(9, 9, 20)), nn.Conv2D(20, 3)])
        return model.get_weights()[::2]

    (first, second), again, other = kernels(1), kernels(1), kernels(None)
    assert_same([first, second], again)
    assert (first != second).any()
    assert (first != other[0]).any()
    assert np.abs(first).max() == pytest.approx((6 / 360) ** 0.5, rel=0.01)


def test_layers_are_added_one_by_one_and_keep_their_width():
    model = nn.Sequential()
    for item in (nn.Input((4, 4, 2)), nn.Conv2D(3, 2), nn.Dense(5)):
        model.add(item)
    assert model.count_params() == (2 * 2 * 2 * 3 + 3) + (3 * 5 + 5)
    for layer, width in zip(model.layers, (2, 3), strict=True):
        with invalid(rf"expected float32 of shape \(None, None, None, {width}\)"):
            layer(np.ones((1, 4, 4, 6)))


def test_layers_work_in_a_graph():
    with tfcy.Graph().as_default() as graph:
        x = ops.placeholder("float32", [None, 2])
        loss = nn.MeanSquaredError()(x[:, 0], nn.Sequential([nn.Dense(1)])(x))
        step, session = train.SGD(0.2).minimize(loss), tfcy.Session(graph)
        session.run(ops.global_variables_initializer())
    losses = [session.run([loss, step], {x: np.eye(2)})[0] for _ in range(60)]
    assert losses[-1] < 1e-6


def test_metrics():
    mean = nn.Mean()
    assert float(mean.result()) == 0
    mean.update_state([1, 3])
    tfcy.function(mean.update_state)(np.float32([[5, 5], [9, 9]]), np.float32([1, 0]))
    assert float(mean.result()) == 3.5
    mean.reset_state()
    assert float(mean(2)) == 2
    assert float(nn.Accuracy()([[1], [2], [3], [4]], [1.0, 2.0, 3.5, 0.0])) == 0.5
    assert float(nn.BinaryAccuracy()([1, 0], [[0.7], [0.6]], sample_weight=[[3], [1]])) == 0.75
    assert float(nn.SparseCategoricalAccuracy()([[1], [1]], [[0.1, 0.9], [0.8, 0.2]])) == 0.5


def test_fit_prints_lines_and_on_a_terminal_a_bar(capsys):
    model = compiled()
    model.fit(*cases.images(), verbose=0)
    assert capsys.readouterr().out == ""
    model.fit(*cases.images(), epochs=2)
    lines = capsys.readouterr().out.splitlines()
    assert [line[:18] for line in lines] == ["Epoch 1/2 - loss: ", "Epoch 2/2 - loss: "]
    run_python("""
        import pty, sys
        from tests.nn.test_nn import cases, compiled
        ours, theirs = pty.openpty()
        sys.stdout = open(theirs, "w")
        compiled().fit(*cases.images(), batch_size=10)
        sys.stdout.close()
        shown = ""
        while "1/1 - loss" not in shown:
            shown += os.read(ours, 4096).decode()
        assert "[" + "#" * 20 + "]  4/4  loss: " in shown, shown
        sys.stdout = sys.__stdout__
    """)


X, Y = cases.images(4)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda m: m.fit(X, Y[:3]), "x has 4 rows, but y has 3"),
        (lambda m: m.fit(X), "need their targets"),
        (lambda m: m.fit(X[:0], Y[:0]), "no examples"),
        (lambda m: m.fit(X[:, 1:], Y), r"\(None, 8, 8, 2\).*\(4, 7, 8, 2\)"),
        (lambda m: m.fit(X, Y + 5), "label value of"),
        (lambda m: m.fit(X, Y + 0.5), "label value of"),
        (lambda m: m.fit(X, np.eye(5)[Y]), r"targets of shape \(None,\), got \(None, 5\)"),
        (lambda m: m.fit(X, ["a"] * 4), "y must be an array of numbers"),
        (lambda m: m.fit(X, Y, batch_size=0), "batch_size"),
        (lambda m: m.fit(X, Y, epochs=-1), "epochs"),
        (lambda m: m.fit(X, Y, validation_data=(X, Y[1:])), "y has 3"),
        (lambda m: m.fit(Dataset.from_tensors((X, Y)).repeat()), "never ends"),
        (lambda m: m.fit(Dataset.from_tensors(X)), "must be a pair"),
        (lambda m: m.fit(Dataset.from_tensors(X), Y), "its own batches"),
        (lambda m: m.fit(Dataset.from_tensor_slices((X, Y))), r"add \.batch"),
        (lambda m: m.compile("rmsprop", "mse"), "optimizer must be one of"),
        (lambda m: m.compile("adam"), "loss must be one of"),
        (lambda m: m.compile("adam", "mse", metrics=["f1"]), "a metric must be"),
        (lambda m: m.set_weights([w + 1 for w in m.get_weights()[:-1]] + [X]), "dense/bias"),
        (lambda m: m.add(nn.MaxPool2D()), "layer 'max_pool2d'"),
        (lambda m: m.add(nn.Dense), "expected a layer"),
        (lambda m: nn.Conv2D(1, 9)(X), "does not fit"),
        (lambda m: nn.Conv2D(1, 3)(X[0]), "rank 4"),
        (lambda m: nn.Conv2D(1, 3, padding="causal"), "padding"),
        (lambda m: nn.Dense(2, "rleu"), "activation"),
        (lambda m: nn.Dropout(1), "rate"),
        (lambda m: nn.MeanSquaredError()(np.ones((4, 1)), np.ones((4, 2))), "targets of shape"),
        (lambda m: nn.pad_sequences([[1.5]]), "sequence 0"),
        (lambda m: nn.pad_sequences([[1], [2**40]]), "sequence 1"),
        (lambda m: nn.pad_sequences([1, 2]), "list of sequences"),
        (lambda m: nn.img_to_array("file.png"), "expected an image"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(mistake, message):
    model = compiled()
    before = model.predict(X)
    with invalid(message):
        mistake(model)
    assert model.built
    assert_same(model.predict(X), before)


def test_what_must_come_first_is_named(tmp_path):
    model = nn.Sequential([nn.Dense(1)])
    with pytest.raises(errors.FailedPreconditionError, match="compile first"):
        model.fit(X, Y)
    with pytest.raises(errors.FailedPreconditionError, match="build or fit"):
        model.export(tmp_path)


def test_padding_matches_keras(expected):
    padded = [nn.pad_sequences(cases.SEQUENCES, **options) for options in cases.PADDINGS]
    assert_same(padded, expected["paddings"])
    assert nn.pad_sequences([[True], []], dtype=bool).tolist() == [[True], [False]]
    words = nn.pad_sequences([["a", "bcd"], ["e"]], dtype=str, value="")
    assert words.tolist() == [["a", "bcd"], ["", "e"]]


def test_images_become_arrays():
    pixels = np.arange(24, dtype=np.uint8).reshape(2, 4, 3) * 10
    image = Image.fromarray(pixels)
    assert_same(nn.img_to_array(image), pixels.astype(np.float32))
    assert_same(nn.img_to_array(image.quantize(), dtype="uint8"), pixels)
    assert nn.img_to_array(image.convert("L")).shape == (2, 4, 1)


def idx(array):
    header = struct.pack(f">3xB{array.ndim}I", array.ndim, *array.shape)
    return header[:2] + b"\x08" + header[3:] + array.tobytes()


@pytest.fixture
def mnist(tmp_path):
    random = np.random.default_rng(0)
    arrays = [random.integers(0, 256, s, np.uint8) for s in ((5, 28, 28), 5, (2, 28, 28), 2)]
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(arrays[0])))
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(idx(arrays[1]))
    (tmp_path / "t10k-images.idx3-ubyte").write_bytes(idx(arrays[2]))
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(idx(arrays[3]))
    return [arrays[:2], arrays[2:]]


def test_mnist(tmp_path, mnist):
    assert_same(nn.load_mnist(tmp_path), mnist)
    assert_same(loaded := nn.load_fashion_mnist(tmp_path), mnist)
    assert loaded[0][0].flags.writeable
    with pytest.raises(errors.NotFoundError, match="train-images-idx3-ubyte"):
        nn.load_mnist(tmp_path / "elsewhere")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "shorter"),
        (lambda data: data + b"\0", "longer"),
        (lambda data: b"", "not an IDX file"),
        (lambda data: gzip.compress(data)[:-5], "ended before"),
        (lambda data: data[:4] + b"\xff" * 12, "above the limit"),
        (lambda data: idx(np.zeros((3, 1, 1), np.uint8)), "3 images, but there are 2 labels"),
    ],
)
def test_a_damaged_idx_file_is_named(tmp_path, mnist, damage, message):
    file = tmp_path / "t10k-images.idx3-ubyte"
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(errors.DataLossError, match=f"t10k-images.*{message}"):
        nn.load_mnist(tmp_path)


def test_cifar(tmp_path):
    image = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    planes = b"".join(image[..., colour].tobytes() for colour in range(3))
    (folder := tmp_path / "cifar-10-batches-bin").mkdir()
    for i, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
        (folder / f"{name}.bin").write_bytes(bytes([i]) + planes)
    for name in ("train.bin", "test.bin"):
        (tmp_path / name).write_bytes(bytes([19, 99]) + planes)
    (x, y), test = nn.load_cifar10(tmp_path)
    assert_same([x, y], [np.stack([image] * 5), np.uint8([[0], [1], [2], [3], [4]])])
    assert_same(test, [image[None], np.uint8([[5]])])
    assert [nn.load_cifar100(tmp_path, m)[1][1].item() for m in ("fine", "coarse")] == [99, 19]
    for content, message in ((planes, "whole number"), (b"\x0a" + planes, "label")):
        (folder / "test_batch.bin").write_bytes(content)
        with pytest.raises(errors.DataLossError, match=f"test_batch.bin.*{message}"):
            nn.load_cifar10(folder)
