import shutil

import numpy as np
import pytest

import tfcy
from tests.oracle import training_cases as cases
from tests.support import assert_same, invalid, run_python
from tfcy import Variable, errors, nn, ops, train

OPTIMIZERS = [lambda: train.SGD(0.1), lambda: train.SGD(0.1, 0.9), lambda: train.Adam(0.1)]


def bowl(v):
    return ops.reduce_sum(ops.square(v - 3))


@pytest.mark.parametrize("make", OPTIMIZERS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_way_to_step_agrees(make, dtype):
    start = np.array([0, 1], dtype)
    (a, b, c), (first, second, third) = (Variable(start) for _ in "abc"), (make() for _ in "abc")
    traced = tfcy.function(lambda: third.minimize(bowl(c)))
    with tfcy.Graph().as_default() as graph:
        d, unused = Variable(start), Variable(1.0)
        step = make().minimize(bowl(d))
        session = tfcy.Session(graph)
        session.run(ops.global_variables_initializer())
    for _ in range(3):
        first.apply_gradients([(2 * (a.numpy() - 3), a)])
        second.minimize(lambda: bowl(b), [b])
        traced()
        session.run(step)
    assert np.abs(a.numpy() - start).min() > 0.2
    for other in (b.numpy(), c.numpy(), session.run(d)):
        assert_same(other, a.numpy(), rtol=1e-6)
    assert (int(third.iterations), session.run(unused)) == (3, 1)


def test_eager_minimize_sees_each_new_value():
    v, optimizer, target = Variable(0.0), train.SGD(0.5), [0]

    def loss():
        return ops.square(v - target[0])

    for target[0] in (4, -2):
        optimizer.minimize(loss, [v])
        assert float(v) == target[0]


def test_a_new_learning_rate_reaches_a_trace():
    v, optimizer = Variable(0.0), train.SGD(1)
    step = tfcy.function(lambda: optimizer.minimize(v * 1))
    step()
    optimizer.learning_rate = optimizer.learning_rate / 4
    step()
    assert (float(v), float(optimizer.learning_rate)) == (-1.25, 0.25)


def test_in_a_graph_the_loss_is_that_before_the_step():
    with tfcy.Graph().as_default() as graph:
        v, rate = Variable(ops.zeros([1000])), ops.placeholder("float32", [])
        loss = ops.reduce_mean(v)
        (optimizer := train.SGD()).minimize(loss)
        step, session = train.SGD(rate).minimize(loss), tfcy.Session(graph, executor="pool")
        session.run(ops.global_variables_initializer())
    losses = [session.run([loss, step], {rate: 1000})[0] for _ in range(100)]
    with invalid("learning rate that you feed"):
        optimizer.learning_rate = 1
    np.testing.assert_allclose(losses, -np.arange(100), atol=1e-3)


def test_a_bad_gradient_changes_nothing():
    a, b, optimizer = Variable([1.0]), Variable([1.0, 2.0], name="b"), train.Adam()
    with invalid(r"gradient for 'b': expected float32 of shape \(2,\)"):
        optimizer.apply_gradients([([1.0], a), ([1.0], b)])
    assert (a.numpy(), int(optimizer.iterations)) == (1, 0)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda v: train.SGD(-1), "learning_rate"),
        (lambda v: train.SGD(momentum=2), "momentum"),
        (lambda v: train.Adam(beta_2=1), "beta_2"),
        (lambda v: train.Adam(epsilon=float("nan")), "epsilon"),
        (lambda v: train.SGD().minimize(bowl(v), [v]), "no history"),
        (lambda v: train.SGD().minimize(lambda: ops.math.floor(v), [v]), "no gradient for any"),
        (lambda v: train.SGD().apply_gradients([(1.0, v), (1.0, v)]), "twice"),
        (lambda v: train.SGD().apply_gradients([(v, 1.0)]), "expected a Variable"),
        (lambda v: train.SGD().apply_gradients([v]), "pairs"),
        (lambda v: train.SGD().apply_gradients([(1, Variable(1))]), "expected floats"),
        (lambda v: train.Checkpoint(save=v), "its own 'save'"),
        (lambda v: train.Checkpoint(a=[v, 3]).write("unused"), "'a/1' is a int"),
        (lambda v: train.Checkpoint(v=v).write("folder/"), "expected a prefix"),
        (lambda v: tfcy.function(lambda: train.Checkpoint(v=v).save("x"))(), "only once"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with invalid(message):
        mistake(Variable(1.0))


def noisy_model(optimizer):
    layers = [nn.Input((8, 8, 2)), nn.Conv2D(3, 3), nn.Dropout(0.3), nn.Flatten(), nn.Dense(5)]
    model = nn.Sequential(layers)
    model.compile(optimizer, nn.SparseCategoricalCrossentropy(from_logits=True))
    return model


@pytest.mark.parametrize("make", OPTIMIZERS)
@pytest.mark.parametrize("stop", [0, 2])
def test_resumed_training_equals_training_that_never_stopped(tmp_path, make, stop):
    model, resumed = noisy_model(make()), noisy_model(make())
    model.fit(*cases.images(), batch_size=8, epochs=stop, verbose=0)
    model.optimizer.learning_rate = 0.05
    train.Checkpoint(model=model, by_a_shorter_path=model.optimizer).save(tmp_path / "ckpt")
    if not stop:  # its state has to go back to zero
        resumed.fit(*cases.images(), verbose=0)
    train.Checkpoint(model=resumed).restore(train.latest_checkpoint(tmp_path))
    histories = [
        each.fit(*cases.images(), batch_size=8, epochs=4, initial_epoch=stop, verbose=0)
        for each in (model, resumed)
    ]
    assert histories[0] == histories[1]
    assert_same(resumed.get_weights(), model.get_weights())


def test_a_graph_resumes_through_its_session(tmp_path):
    with tfcy.Graph().as_default() as graph:
        v, optimizer = Variable([0.0, 1.0]), train.Adam(0.1)
        step, setup = optimizer.minimize(bowl(v)), ops.global_variables_initializer()
        checkpoint = train.Checkpoint(v=v, optimizer=optimizer)
    first, second = tfcy.Session(graph), tfcy.Session(graph)
    first.run(setup)
    first.run(step)
    with invalid("pass its session="):
        checkpoint.write(tmp_path / "ckpt")
    checkpoint.restore(checkpoint.write(tmp_path / "ckpt", session=first), session=second)
    for session in (first, second):
        session.run(step)
    assert_same(first.run(v), second.run(v))


def test_saves_are_numbered_and_the_folder_can_move(tmp_path):
    checkpoint = train.Checkpoint(step=Variable(0))
    assert train.latest_checkpoint(tmp_path) is None
    checkpoint.restore(None)
    for _ in range(2):
        checkpoint.step.assign_add(5)
        checkpoint.save(tmp_path / 'a [1] "é"' / 'c*"\\é')
    shutil.move(tmp_path / 'a [1] "é"', tmp_path / "moved")
    again = train.Checkpoint(step=Variable(0))
    again.restore(tmp_path / "moved")
    assert (int(again.step), again.save(tmp_path / "c")) == (10, f"{tmp_path}/c-3")


def test_a_checkpoint_that_does_not_fit_sets_nothing(tmp_path):
    model = noisy_model(train.Adam())
    model.fit(*cases.images(), verbose=0)
    path = train.Checkpoint(model=model, a=Variable(1.0), b=Variable([1])).write(tmp_path / "c")
    a, shallow = Variable(5.0), nn.Sequential([nn.Input((8, 8, 2)), nn.Conv2D(3, 3)])
    flat = nn.Sequential([nn.Input((8, 8, 2)), *(nn.Flatten() for _ in range(4))])
    for others, message in [
        ({"b": Variable([1, 2], name="b")}, r"variable 'b': expected int32 of shape \(2,\)"),
        ({"c": Variable(1)}, "no variable 'c'"),
        ({"model": noisy_model(train.SGD(momentum=0.5))}, "another kind of optimizer"),
        ({"model": noisy_model(train.SGD())}, "another kind of optimizer"),
        ({"model": flat}, "'kernel' in 'model/layers/0'"),
        ({"model": shallow}, "more than 1 of 'model/layers'"),
    ]:
        with invalid(message):
            train.Checkpoint(a=a, **others).restore(path)
    assert float(a) == 5
    with invalid("has state for 'conv2d/kernel'"):
        train.Checkpoint(optimizer=model.optimizer).write(path)
    with pytest.raises(errors.FailedPreconditionError, match="no weights yet"):
        train.Checkpoint(model=nn.Sequential([nn.Dense(1)])).restore(path)
    untrained = nn.Sequential([nn.Input((8, 8, 2)), *noisy_model("sgd").layers])
    train.Checkpoint(model=untrained).restore(path)
    assert_same(untrained.get_weights(), model.get_weights())


@pytest.mark.slow
def test_checkpoints_pass_both_ways_with_tensorflow(files, tmp_path):
    v, optimizer = Variable([0.0, 0.0]), train.Adam()
    ours = train.Checkpoint(step=Variable(0), parts={"a/b.c": [v]})
    ours.restore(files / "checkpoints")
    assert (int(ours.step), v.numpy().tolist()) == (7, [1.5, 2.5])
    ours.optimizer = optimizer
    optimizer.apply_gradients([([10, 0], v)])
    ours.write(tmp_path / "ckpt-2")  # so that the next one has two data files
    ours.save(tmp_path / "ckpt")
    run_python(
        """
        import sys, tensorflow as tf
        path, v = tf.train.latest_checkpoint(sys.argv[1]), tf.Variable([0.0, 0.0])
        theirs = tf.train.Checkpoint(step=tf.Variable(0), parts={"a/b.c": [v]})
        theirs.restore(path).expect_partial().assert_existing_objects_matched()
        np.testing.assert_allclose(v.numpy(), [1.499, 2.5])
        key = "parts/a.Sb..c/0/.OPTIMIZER_SLOT/optimizer/m/.ATTRIBUTES/VARIABLE_VALUE"
        np.testing.assert_allclose(tf.train.load_variable(path, key), [1, 0], rtol=1e-6)
        """,
        tmp_path,
    )


@pytest.mark.parametrize("method", ["write", "save"])
def test_a_write_that_stops_at_any_step_leaves_a_whole_checkpoint(tmp_path, method):
    """An audit hook copies the folder before each change, as a kill there would leave it."""
    run_python(
        """
        import shutil, sys
        root, states = Path(sys.argv[1]), []
        def keep_state(event, arguments):
            if event in ("os.rename", "os.remove") and watching and (root / "live").exists():
                watching.clear()
                states.append(shutil.copytree(root / "live", root / str(len(states))))
                watching.append(True)
        watching = []
        sys.addaudithook(keep_state)
        def new():
            return tfcy.train.Checkpoint(a=tfcy.Variable(0), b=tfcy.Variable(0))
        for value in (1, 2, 3):
            checkpoint = new()  # as after a restart, it writes the same names again
            checkpoint.a.assign(value), checkpoint.b.assign(-value)
            getattr(checkpoint, sys.argv[2])(root / "live" / "ckpt")
            watching[:] = [True]
        watching.clear()
        seen = []
        for state in [*states, root / "live"]:
            checkpoint.restore(state)
            assert int(checkpoint.a) == -int(checkpoint.b)
            seen.append(int(checkpoint.a))
        assert seen == sorted(seen) and set(seen) == {1, 2, 3}, seen
        assert len(list((root / "live").iterdir())) == (2 if sys.argv[2] == "write" else 3)
        """,
        tmp_path,
        method,
    )


def test_a_full_disk_leaves_the_old_checkpoint(tmp_path):
    run_python(
        """
        import resource, signal, sys
        v = tfcy.Variable(np.ones(100_000))
        checkpoint = tfcy.train.Checkpoint(v=v)
        path = checkpoint.write(sys.argv[1] + "/ckpt")
        v.assign_add(v)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
        with pytest.raises(OSError, match="too large"):
            checkpoint.write(path)
        checkpoint.restore(path)
        assert (v.numpy() == 1).all() and len(os.listdir(sys.argv[1])) == 2
        """,
        tmp_path,
    )
