"""Any order of creating, feeding, overwriting, dropping, collecting and closing.

Each array has a twin that tfcy never sees. The two must stay equal, whatever happens to the rest.
"""

import gc

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import tfcy
from tests.support import assert_same, const, op, placed, placeholder, resource_variable

WIDTH = 16
PICK = st.integers(0, 99)
LAYOUTS = {
    "aligned": placed,
    "misaligned": lambda values: placed(values, 4),
    "strided": lambda values: np.repeat(values, 2, axis=1)[:, ::2],
    "wide": lambda values: values.astype(np.float64),
    "tensor": lambda values: tfcy.Tensor(values, copy=True),
}
# What each fetch is, for the feed and the variable. All but the first tempt TensorFlow to share.
FETCHES = {
    "new": lambda x, v: -x,
    "same": lambda x, v: x,
    "slice": lambda x, v: x[1:],
    "constant": lambda x, v: np.ones((2, WIDTH), np.float32),
    "variable": lambda x, v: v,
}
WAYS = {
    "call": lambda step, value: step(value),
    "batch": lambda step, value: step.run_batch([(value,), (value,)])[1],
    "map": lambda step, value: next(step.map([(value,), (value,)])),
}


class Engine:
    def __init__(self, executor):
        x = placeholder(graph := tfcy.Graph(), shape=[None, WIDTH])
        handle, read = resource_variable(graph, None)
        bounds = (const(graph, part, np.int32) for part in ([1, 0], [-1, -1]))
        self.x, self.fetches = x, {"new": op("Neg", x), "same": op("Identity", x), "variable": read}
        self.fetches |= {
            "slice": op("Slice", x, *bounds),
            "constant": const(graph, [[1] * WIDTH] * 2),
        }
        self.assign = op("AssignVariableOp", handle, x)
        self.double = op("AssignAddVariableOp", handle, read)
        self.session = tfcy.Session(graph, executor=executor)
        self.variable = np.zeros((1, WIDTH), np.float32)
        self.session.run(self.assign, {x: self.variable.copy()})
        self.steps = {k: self.session.make_callable(y, [x]) for k, y in self.fetches.items()}
        self.both = self.session.make_callable([self.fetches["new"], self.fetches["same"]], [x])
        self.batcher = tfcy.Batcher(self.both, 4)


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.values, self.engines, self.pending = [], [], []
        self.count = 0

    @initialize()
    def begin(self):
        self.create("aligned", 2)
        self.open("auto")

    @rule(layout=st.sampled_from(list(LAYOUTS)), rows=st.sampled_from([1, 2, 5, 1100]))
    def create(self, layout, rows):
        self.count += 1
        twin = np.arange(rows * WIDTH, dtype=np.float32).reshape(rows, WIDTH) + self.count
        self.values.append((LAYOUTS[layout](twin.copy()), twin))

    @rule(executor=st.sampled_from(["auto", "inline", "pool"]))
    def open(self, executor):
        self.engines.append(Engine(executor))

    @rule(e=PICK, v=PICK, fetch=st.sampled_from(list(FETCHES)), way=st.sampled_from(list(WAYS)))
    def feed(self, e, v, fetch, way):
        engine, (value, twin) = self.pick(self.engines, e), self.pick(self.values, v)
        result = self.attempt(engine, WAYS[way], engine.steps[fetch], value)
        if result is not None:
            self.keep(result, FETCHES[fetch](twin, engine.variable))

    @rule(e=PICK, v=PICK, w=PICK)
    def merge(self, e, v, w):
        engine, pairs = self.pick(self.engines, e), [self.pick(self.values, i) for i in (v, w)]
        requests = [(value,) for value, _ in pairs]
        results = self.attempt(engine, lambda: engine.both.run_batch(requests, merge=True))
        for (negated, same), (_, twin) in zip(results or (), pairs, strict=False):
            self.keep(negated, -twin)
            self.keep(same, twin)

    @rule(e=PICK, v=PICK)
    def submit(self, e, v):
        """The batcher gets the only reference to its input."""
        engine, (_, twin) = self.pick(self.engines, e), self.pick(self.values, v)
        self.pending.append((engine.batcher.submit(placed(twin)), twin.copy()))

    @rule(cancel=st.booleans())
    def settle(self, cancel):
        while self.pending:
            future, twin = self.pending.pop()
            if cancel and future.cancel():
                continue
            if (error := future.exception(60)) is None:
                self.keep(future.result()[1], twin)
            else:
                assert isinstance(error, tfcy.errors.CancelledError | RuntimeError)

    @rule(e=PICK, v=PICK, double=st.booleans())
    def assign(self, e, v, double):
        engine, (value, twin) = self.pick(self.engines, e), self.pick(self.values, v)
        if self.attempt(engine, engine.session.run, [engine.assign], {engine.x: value}):
            engine.variable = twin.copy()
        if double and self.attempt(engine, engine.session.run, [engine.double]):
            engine.variable = engine.variable * 2

    @rule(v=PICK, how=st.sampled_from(["op", "reshape", "dataset"]))
    def compute_at_once(self, v, how):
        value, twin = self.pick(self.values, v)
        tensor = tfcy.Tensor(value, np.float32)
        if how == "dataset":
            self.keep(next(iter(tfcy.data.Dataset.from_tensors(tensor))), twin)
        else:
            self.keep(tensor + 0 if how == "op" else tfcy.ops.reshape(tensor, twin.shape), twin)

    @rule(e=PICK)
    def fail(self, e):
        with pytest.raises(tfcy.errors.InvalidArgumentError):
            self.pick(self.engines, e).both.run_batch([(self.values[0][0],), (placed([1.0]),)])

    @rule(v=PICK)
    def overwrite(self, v):
        self.count += 1
        value, twin = self.pick(self.values, v)
        np.asarray(value)[...] = twin[...] = -self.count

    @rule(i=PICK, engine=st.booleans())
    def drop(self, i, engine):
        if len(items := self.engines if engine else self.values) > 1:
            del items[i % len(items)]

    @rule()
    def collect(self):
        gc.collect(1)

    @rule(e=PICK)
    def close(self, e):
        self.pick(self.engines, e).session.close()

    @invariant()
    def each_value_equals_its_twin(self):
        for value, twin in self.values:
            np.testing.assert_array_equal(np.asarray(value), twin)

    def teardown(self):
        self.settle(cancel=False)
        for engine in self.engines:
            engine.batcher.close()
        self.values = self.engines = None

    def pick(self, items, number):
        return items[number % len(items)]

    def keep(self, result, expected):
        assert_same(np.asarray(result), expected)
        if len(expected):
            self.values.append((result, expected.copy()))

    def attempt(self, engine, function, *arguments):
        if not engine.session.closed:
            return function(*arguments)
        with pytest.raises(tfcy.errors.FailedPreconditionError, match="closed"):
            function(*arguments)
        return None


TestMachine = Machine.TestCase
TestMachine.settings = settings(max_examples=60, stateful_step_count=40)
