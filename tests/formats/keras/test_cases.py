"""The models that Keras 3 and tf-keras save give their results, with both back ends."""

import pytest

import tfcy
from tests.oracle.keras_cases import cases_of, modules
from tests.support import assert_same

pytestmark = pytest.mark.slow
CASES = [
    (module, name, library, form)
    for module in modules()
    for name, case in cases_of(module).items()
    for library in case.libraries
    for form in case.formats
]


@pytest.mark.parametrize(("case_module", "name", "library", "form"), CASES)
def test_a_file_gives_the_results_of_keras(saved_by_keras, case_module, name, library, form):
    case = cases_of(case_module)[name]
    files, calls = saved_by_keras(library, case_module, name, form)
    if case.refused:
        with pytest.raises(tfcy.errors.UnimplementedError, match=case.refused):
            tfcy.load(**files)
        return
    # The formats give the same graph, so one of them is enough for TensorFlow.
    for backend in ["compiled", "tensorflow"] if form == case.formats[0] else ["compiled"]:
        with tfcy.load(**files, backend=backend) as model:
            for inputs, expected in calls:
                actual = model(**inputs)
                assert actual.keys() == expected.keys()
                for key, value in expected.items():
                    close = {"rtol": case.tolerance, "atol": case.tolerance}
                    assert (key, actual[key].dtype, actual[key].shape) == (
                        key,
                        value.dtype,
                        value.shape,
                    )
                    assert_same(actual[key], value, **close, err_msg=f"{key} with {backend}")
