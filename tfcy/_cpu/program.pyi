from typing import final

NAMES: tuple[str, ...]
LIMITS: dict[str, int]
CONTROLS: dict[str, int]
ADJUSTMENTS: dict[int, str]
WORD_KINDS: dict[str, int]
SLIDING_KINDS: dict[str, int]
FORMULA_RULES: dict[str, int]

def instruction_sets() -> list[str]: ...
def chosen_instruction_set() -> str: ...

@final
class Kernels:
    def __new__(
        cls, name: str, precision: str = "float32", uses_extensions: bool = True
    ) -> Kernels: ...
    @property
    def key(self) -> tuple[str, str, bool, int]: ...
    @property
    def precision(self) -> str: ...
    @property
    def has_vnni(self) -> bool: ...
    @property
    def cache_bytes(self) -> int: ...
    @property
    def name(self) -> str: ...
    @property
    def lanes(self) -> int: ...
    @property
    def panel_columns(self) -> int: ...
    @property
    def kernels(self) -> dict[str, int]: ...
    @property
    def operations(self) -> dict[str, int]: ...

@final
class Program:
    def __new__(
        cls,
        kernels: Kernels,
        formulas: bytes,
        words: bytes,
        updates: bytes,
        counts: tuple[int, int, int, int, int],
        chunk_formula: int,
        threads: int,
        cores: int,
    ) -> Program: ...
