"""Runs the recorded calls of tests/differential/family.py through each of tfcy's features."""

import itertools
import json
import os
import pickle
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

import tfcy
from tests.support import assert_same

OPTIONS = [
    {"backend": backend, "freeze": freeze}
    for backend in ("auto", "tensorflow")
    for freeze in (False, True)
]


def outcome(call, *arguments):
    try:
        return call(*arguments)
    except tfcy.errors.OpError as error:
        return error


def plain(model, case, folder):
    return [outcome(model, inputs) for inputs in case.requests], model


def _in_groups(run, case):
    """These stop at an error, so each request that should fail goes alone."""
    pairs = zip(case.requests, case.outcomes, strict=True)
    outcomes = []
    for fails, group in itertools.groupby(pairs, lambda pair: isinstance(pair[1], str)):
        requests = [inputs for inputs, _ in group]
        if fails:
            outcomes += [outcome(lambda inputs: run([inputs])[0], inputs) for inputs in requests]
        else:
            outcomes += run(requests)
    return outcomes


def merged(model, case, folder):
    return _in_groups(partial(model.default_signature.run_batch, merge=True), case), model


def mapped(model, case, folder):
    return _in_groups(lambda some: list(model.default_signature.map(some, workers=3)), case), model


def batched(model, case, folder):
    with tfcy.Batcher(model.default_signature, max_wait=60, workers=2) as batcher:
        futures = [batcher.submit(inputs) for inputs in case.requests]
    outcomes = [outcome(future.result) for future in futures]
    if "changes" not in case.traits:  # an error's text is that of the request alone
        for inputs, error in zip(case.requests, outcomes, strict=True):
            assert not isinstance(error, Exception) or str(error) == str(outcome(model, inputs))
    return outcomes, model


def pickled(model, case, folder):
    return plain(pickle.loads(pickle.dumps(model)), case, folder)


def composed(model, case, folder):
    """The joined model has no signature for its state, but its results depend on that."""
    if not (folder / "copy").exists():
        copy = tfcy.function(
            lambda x: {"copy": tfcy.ops.identity(x)}, [model.default_signature.inputs["x"]]
        )
        tfcy.save(copy, folder / "copy")
    joined = tfcy.compose(tfcy.load(folder / "copy"), model, connect={"x": "copy"})
    return plain(joined, case, folder)[0], None


def written_midway(model, case, folder):
    """A file cannot hold how far a seeded op has drawn, so such a model is written at once."""
    count = 0 if "draws" in case.traits else len(case.requests) // 2
    outcomes = [outcome(model, inputs) for inputs in case.requests[:count]]
    model.write_frozen(folder / "frozen.pb")
    model = tfcy.load(folder / "frozen.pb", backend=model.session.backend)
    return outcomes + [outcome(model, inputs) for inputs in case.requests[count:]], model


FEATURES = [plain, merged, mapped, batched, pickled, composed, written_midway]


def _check(actual, wanted):
    if isinstance(wanted, str) or isinstance(actual, Exception):
        assert type(actual).__name__ == wanted, f"got {actual!r}, not {wanted}"
        return
    assert_same(dict(actual), wanted, rtol=1e-3, atol=1e-4)
    if "exact" in wanted:
        np.testing.assert_array_equal(actual["exact"], wanted["exact"])


def _check_any(actual, options):
    for wanted in options[:-1]:
        try:
            return _check(actual, wanted)
        except AssertionError:
            pass
    return _check(actual, options[-1])


def compare(models, seed, onednn):
    """Return counts of what was compared, and a description of each difference.

    With oneDNN, TensorFlow's fused kernels turn NaN into 0, where the compiled back end and frozen
    convolutions keep it. So then either of TensorFlow's two answers is right.
    """
    cases = [
        pickle.loads((models / f"{seed}.onednn{setting}.pickle").read_bytes())
        for setting in range(onednn + 1)
    ]
    counts, differences = Counter(), []
    for options, feature in itertools.product(OPTIONS, FEATURES):
        step = "the run"
        try:
            if feature is FEATURES[0] or "changes" in cases[0].traits:
                model = tfcy.load(models / str(seed), **options)
            outcomes, used = feature(model, cases[-1], models)
            for step, actual in enumerate(outcomes):
                _check_any(actual, [case.outcomes[step] for case in cases])
            if used is not None and "changes" in cases[0].traits:
                step = "the final state"
                _check_any(used.signatures["state"]({}), [case.state for case in cases])
            counts["calls"] += len(outcomes)
            counts["errors"] += sum(isinstance(item, Exception) for item in outcomes)
            if feature is merged:
                counts[model.default_signature.backend] += 1
                counts["merging"] += "rows are independent" in model.default_signature.explain()
        except Exception as error:
            where = f"{cases[0].description}; {feature.__name__} with {options}; at {step}"
            differences.append(f"{where}: {type(error).__name__}: {error}"[:1000])
    return counts, differences


def main():
    """Compare the models of a folder from one number to before another, and print JSON."""
    folder, seeds = Path(sys.argv[1]), range(int(sys.argv[2]), int(sys.argv[3]))
    counts, differences = Counter(), []
    for seed in seeds:
        own = compare(folder, seed, int(os.environ["TF_ENABLE_ONEDNN_OPTS"]))
        counts, differences = counts + own[0], differences + own[1]
    print(json.dumps([counts, differences]))
