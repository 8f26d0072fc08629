import pytest

from tfcy._backends.compiled.program import instruction_sets


@pytest.fixture(params=instruction_sets())
def isa(request, monkeypatch):
    """Each instruction set that this CPU has. tools/sanitize.py emulates AVX-512 where it must."""
    monkeypatch.setenv("TFCY_ISA", request.param)
    return request.param
