import pytest

from tfcy._compiler.interpreter import Interpreter
from tfcy._compiler.refusals import Unsupported


@pytest.fixture(params=["planned", "stepped"])
def any_way(request, monkeypatch):
    """Make the interpreter go op by op in one of two runs of a test."""

    def refuse(*_):
        raise Unsupported("it is to go op by op")

    if request.param == "stepped":
        monkeypatch.setattr(Interpreter, "_plan", refuse)
