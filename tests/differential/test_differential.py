"""Every feature, on generated models, against plain calls in TensorFlow's Python package.

TFCY_TEST_FAMILY sets the number of models.
"""

import json
import os

import pytest

from tests.support import run_python

MODELS = int(os.environ.get("TFCY_TEST_FAMILY", 32))
MODELS_PER_TEST = 16


@pytest.mark.timeout(600)
@pytest.mark.parametrize("first", range(0, MODELS, MODELS_PER_TEST))
def test_features_change_only_rounding(first, tmp_path):
    arguments = tmp_path, str(first), str(first + MODELS_PER_TEST)
    record = "import runpy; runpy.run_path('tests/differential/family.py', run_name='__main__')"
    compare = """
        import json
        from collections import Counter
        from tests.differential.features import compare
        folder, seeds = Path(sys.argv[1]), range(*map(int, sys.argv[2:]))
        onednn = int(os.environ["TF_ENABLE_ONEDNN_OPTS"])
        found = [compare(folder, seed, onednn, folder) for seed in seeds]
        print(json.dumps([sum((c for c, _ in found), Counter()), [d for _, ds in found for d in ds]]))
    """
    for onednn in (0, 1):
        env = {"TF_ENABLE_ONEDNN_OPTS": onednn}
        run_python(record, *arguments, env=env, prelude="", timeout=280)
        counts, differences = json.loads(
            run_python(compare, *arguments, env=env, timeout=280).stdout
        )
        print(counts)
        assert not differences, "\n".join(differences)
        assert min(counts[key] for key in ("calls", "errors", "merging")) > 0
