"""Writes SavedModels op by op, and holds a model without a session to TensorFlow's answers."""

import numpy as np

import tfcy
from tests.backends.support import assert_same_bits
from tests.compiler.support import outcome
from tests.standalone.graphs import Frozen
from tfcy import errors


class Saved(Frozen):
    """A SavedModel without a checkpoint. The ops in `set_up` run when it is loaded."""

    def __init__(self):
        super().__init__()
        self.signatures, self.set_up, self.assets = {}, [], {}

    def add(self, op_type, *inputs, **attrs):
        """Add an op under a new name. An input that is no name becomes a constant."""
        names = [x if isinstance(x, str) else self.fixed(x) for x in inputs]
        return self.op(f"{op_type}_{len(self.graph_def.node)}", op_type, *names, **attrs)

    def fixed(self, value):
        return self.constant(f"Const_{len(self.graph_def.node)}", np.asarray(value))

    def asset(self, data):
        name = self.fixed(np.array(b"", object))
        self.assets[name] = data
        return name

    def sign(self, inputs, outputs, name="serving_default"):
        """Add a signature. Its inputs are named as their ops are, and its outputs are y0, y1..."""
        self.signatures[name] = {
            "inputs": {x: {"name": f"{x}:0"} for x in inputs},
            "outputs": {
                f"y{i}": {"name": y if ":" in y else f"{y}:0"} for i, y in enumerate(outputs)
            },
        }

    def save(self, folder):
        (folder / "assets").mkdir(parents=True, exist_ok=True)
        for name, data in self.assets.items():
            (folder / "assets" / name).write_bytes(data)
        main_op = self.add("NoOp", *(f"^{name}" for name in self.set_up))
        meta = {
            "meta_info_def": {"tags": ["serve"]},
            "graph_def": self.graph_def,
            "signature_def": self.signatures,
            "collection_def": {"saved_model_main_op": {"node_list": {"value": [main_op]}}},
            "asset_file_def": [
                {"tensor_info": {"name": f"{name}:0"}, "filename": name} for name in self.assets
            ],
        }
        model = tfcy.protos.SavedModel(saved_model_schema_version=1, meta_graphs=[meta])
        (folder / "saved_model.pb").write_bytes(model.SerializeToString())
        return folder


def shape_attr(shape):
    if shape is None:
        return {"shape": {"unknown_rank": True}}
    return {"shape": {"dim": [{"size": -1 if size is None else size} for size in shape]}}


def is_alone(model):
    return not model._context.has_session


def assert_alike(actual, expected):
    """Assert that two calls gave the same outputs, or the same class of error."""
    if isinstance(actual, errors.OpError) or isinstance(expected, errors.OpError):
        assert type(actual) is type(expected), f"{actual!r}, TensorFlow: {expected!r}"
        return
    assert actual.keys() == expected.keys()
    for key in expected:
        assert_same_bits(actual[key], expected[key], key)


class Twins:
    """One model twice: `ours` is compiled and has no session, and TensorFlow runs `theirs`."""

    def __init__(self, path, **options):
        self.ours = tfcy.load(path, backend="compiled", **options)
        config = tfcy.protos.ConfigProto()
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        self.theirs = tfcy.load(path, backend="tensorflow", executor="inline", config=config)
        assert is_alone(self.ours)

    def __call__(self, name="serving_default", /, stays_alone=True, **inputs):
        """Call both, assert that they agree, and return our outputs or error."""
        actual, expected = (
            outcome(model.signatures[name], inputs) for model in (self.ours, self.theirs)
        )
        assert_alike(actual, expected)
        assert is_alone(self.ours) == stays_alone
        return actual


class Stateful(Saved):
    """A SavedModel with variables. Each op that `then` adds waits for the one before."""

    def __init__(self):
        super().__init__()
        self.last = []

    def variable(self, first, shape=..., is_reference=False):
        first, name = np.asarray(first), {"s": b"v%d" % len(self.graph_def.node)}
        attrs = {"dtype": first.dtype, "shape": shape_attr(first.shape if shape is ... else shape)}
        if is_reference:
            variable = self.add("VariableV2", **attrs)
            unchecked = {"validate_shape": {"b": False}}
            self.set_up.append(self.add("Assign", variable, first, T=first.dtype, **unchecked))
        else:
            variable = self.add("VarHandleOp", shared_name=name, **attrs)
            self.set_up.append(self.add("AssignVariableOp", variable, first, dtype=first.dtype))
        return variable

    def then(self, op_type, *inputs, **attrs):
        name = self.add(op_type, *inputs, *self.last, **attrs)
        self.last = [f"^{name}"]
        return name

    def read(self, variable, dtype="f4"):
        return self.then("ReadVariableOp", variable, dtype=dtype)

    def sign(self, inputs, outputs, name="serving_default"):
        super().sign(inputs, outputs, name)
        self.last = []
