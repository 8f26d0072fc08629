"""Calls the functions of `tfcy.ops` with odd arguments, to find what ends the process.

    python -m tests.fuzz.op_arguments FIRST LAST

Each number stands for one call of tests/building/cases.py with one or two arguments replaced. The
call is made at once, in traced functions, and with its gradient. Any exception is a fine answer.
"""

import ast
import inspect
import random
import subprocess
import sys
from contextlib import suppress

import numpy as np

import tfcy
from tests.building.cases import CASES, INDEXES, INPUTS
from tests.support import ROOT, cap_memory
from tfcy import ops
from tfcy.building import structure

SECONDS_PER_CALL = 30
_INTEGERS = [-9, -3, -2, -1, -1, 0, 0, 0, 1, 1, 2, 3, 4, 5, 9, 300]
_SIZES = [0, 0, 1, 1, 2, 3, 4]
_OTHERS = [None, True, False, "", "SAME", "VALID", "EXPLICIT", 0.5, -1.5, 0.0, "float16", "int64"]
_DTYPES = ["float32", "float32", "float64", "float16", "int32", "int64", "uint8", "bool"]
# These have no effect on their own, or are changed into others by the case that uses them.
_NOT_REPLACED = ("name", "filename")


def _is_call_of_ops(node):
    return isinstance(node, ast.Call) and ast.unparse(node.func).startswith("m.")


def _integers(rng, rank):
    shape = [rng.choice([0, 1, 1, 2, 2, 2, 3, 4, 4]) for _ in range(rank)]
    return np.int32([rng.choice(_INTEGERS) for _ in range(int(np.prod(shape)))]).reshape(shape)


def _reshaped(rng, array):
    shape = list(array.shape)
    match rng.randrange(6):
        case 0 if shape:
            del shape[rng.randrange(len(shape))]
        case 1:
            shape.insert(rng.randint(0, len(shape)), rng.choice(_SIZES))
        case 2:
            shape = [rng.choice([1, 1, 2, 0]) for _ in range(rng.choice([0, 0, 1, 5, 6, 9]))]
        case 3 if array.dtype.kind in "biuf":
            return np.nan_to_num(array).astype(rng.choice(_DTYPES))
        case _ if shape:
            shape[rng.randrange(len(shape))] = rng.choice(_SIZES)
    return np.resize(array, shape) if array.size else np.zeros(shape, array.dtype)


def _odd_value(rng, old):
    """Return something in place of `old`, which is None if it is not known."""
    if isinstance(old, np.ndarray | np.generic) and (old.dtype.kind != "i" or rng.random() < 0.4):
        return _reshaped(rng, np.asarray(old))
    with suppress(ValueError):
        if (integers := np.array(old)).dtype.kind == "i" and integers.size and rng.random() < 0.5:
            integers.flat[rng.randrange(integers.size)] = rng.choice(_INTEGERS)
            return integers.astype(np.int32)
    if rng.random() < 0.15:
        return rng.choice(_OTHERS)
    return _integers(rng, rng.choice([0, 0, 0, 1, 1, 1, 2, 2, 3]))


def _places(node):
    """Yield each list of the tree that holds arguments or their parts, with a position in it."""
    for call in ast.walk(node):
        if _is_call_of_ops(call):
            yield from ((call.args, position) for position in range(len(call.args)))
        if isinstance(call, ast.List | ast.Tuple):
            named = (i for i, item in enumerate(call.elts) if isinstance(item, ast.Name))
            yield from ((call.elts, position) for position in named)


def make_call(number):
    """Return an expression, and the values of the names in it."""
    rng, values = random.Random(number), dict(INPUTS)
    cases = [case for case in CASES + INDEXES if "read_file" not in case]
    tree = ast.parse(cases[number % len(cases)], mode="eval")

    def odd(old):
        value = _odd_value(rng, old)
        if isinstance(value, np.ndarray) and (value.dtype.kind != "i" or rng.random() < 0.3):
            values[name := f"odd{len(values)}"] = value
            return ast.Name(name)
        return ast.parse(repr(np.asarray(value, object).tolist()), mode="eval").body

    for _ in range(rng.choice([1, 1, 2, 2, 3])):
        calls, places = list(filter(_is_call_of_ops, ast.walk(tree))), list(_places(tree))
        if calls and (not places or rng.random() < 0.3):
            call = rng.choice(calls)
            names = inspect.signature(eval(ast.unparse(call.func), {"m": ops})).parameters
            if others := [name for name in names if name not in _NOT_REPLACED][len(call.args) :]:
                name = rng.choice(others)
                call.keywords = [item for item in call.keywords if item.arg != name]
                call.keywords.append(ast.keyword(name, odd(None)))
                continue
        if places and rng.random() < 0.85:
            items, position = rng.choice(places)
            old = values.get(getattr(items[position], "id", None))
            with suppress(ValueError):
                old = ast.literal_eval(items[position])
            items[position] = odd(old)
        elif names := sorted({n.id for n in ast.walk(tree) if isinstance(n, ast.Name)} & {*values}):
            name = rng.choice(names)
            values[name] = _reshaped(rng, np.asarray(values[name]))
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    return ast.unparse(tree), {name: values[name] for name in sorted(used & values.keys())}


def describe(expression, values):
    def show(x):
        return x.tolist() if x.dtype.kind == "i" and 0 < x.size < 9 else f"{x.dtype}{list(x.shape)}"

    return f"{expression} with " + ", ".join(f"{k}={show(x)}" for k, x in values.items())


def ways_to_call(expression, values):
    """Yield a name and a function for each way."""

    def evaluate(given):
        return structure.flatten(eval(expression, {"m": ops, "np": np, **given}))[0]

    def with_gradients(given):
        results = [y for y in evaluate(given) if y.dtype.kind == "f"]
        slopes = tfcy.gradients(results, [x for x in given.values() if x.dtype.kind == "f"])
        return [slope for slope in slopes if slope is not None]

    def constants():
        return {name: ops.constant(value) for name, value in values.items()}

    yield "at once", lambda: evaluate(constants())
    yield "on constants", tfcy.function(lambda: evaluate(constants()))
    known = {"shapes": np.shape, "ranks": lambda x: [None] * x.ndim, "dtypes": lambda x: None}
    for what, shape_of in known.items():
        specs = [{name: tfcy.TensorSpec(shape_of(x), x.dtype) for name, x in values.items()}]
        for function in (evaluate, with_gradients):
            traced = tfcy.function(function, specs)
            yield f"{function.__name__} with known {what}", lambda f=traced: f(values)


def try_calls(calls):
    """Print what is about to be tried, so that the last line names what ended the process."""
    import faulthandler

    cap_memory(8000)
    for label, expression, values in calls:
        faulthandler.dump_traceback_later(SECONDS_PER_CALL, exit=True)
        for way, call in ways_to_call(expression, values):
            print(f"{label}: {describe(expression, values)} ({way})", flush=True)
            with suppress(Exception):
                call()
    faulthandler.cancel_dump_traceback_later()


def find_crashes(first, last):
    """Yield a description of each call from `first` to before `last` that ends its process."""
    while first < last:
        code = (
            "from tests.fuzz.op_arguments import *; "
            f"try_calls((n, *make_call(n)) for n in range({first}, {last}))"
        )
        done = subprocess.run(
            [sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, errors="replace"
        )
        if done.returncode == 0:
            return
        assert done.stdout, done.stderr
        call, log = done.stdout.splitlines()[-1], done.stderr.splitlines()
        reasons = [line for line in log if line.startswith("F0000")] or log[-1:]
        yield f"{call}\n    exit {done.returncode}: {''.join(reasons)[:300]}"
        first = int(call.partition(":")[0]) + 1


if __name__ == "__main__":
    for crash in find_crashes(*map(int, sys.argv[1:])):
        print(crash, flush=True)
