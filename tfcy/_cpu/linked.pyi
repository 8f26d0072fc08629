from collections.abc import Iterable
from typing import final

from tfcy._backends.executable import Executable
from tfcy._backends.variables import Borrower
from tfcy._core.run_counter import RunGate
from tfcy._cpu.program import Program
from tfcy._cpu.weights import Weight

@final
class ProgramRing(Borrower): ...

@final
class LinkedProgram:
    def __new__(
        cls,
        program: Program,
        weights: Iterable[Weight],
        variables: Iterable[Weight],
        derived: Iterable[Weight],
        reader: Executable | None,
        ring: ProgramRing,
        gate: RunGate,
        unchecked: list[tuple[int, tuple[int | None, ...]]],
        reads_scattered_rows: bool,
    ) -> LinkedProgram: ...
    def release(self) -> None: ...

@final
class CompiledRun(Executable):
    def __new__(
        cls,
        program: LinkedProgram,
        fallback: Executable | None,
        timeout_ms: int,
        is_traced: bool = False,
    ) -> CompiledRun: ...
    def read_trace(self) -> bytes: ...
    @property
    def fallback(self) -> Executable | None: ...
