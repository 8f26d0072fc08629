from typing import final

from tfcy._backends.executable import Executable

@final
class MixedRun(Executable):
    def __new__(
        cls,
        stages: list[tuple[Executable, list[int], bool]],
        results: list[int],
        pure_count: int,
        whole: Executable,
        executor: str,
        timeout_ms: int,
        may_fall_back: bool,
    ) -> MixedRun: ...
