from typing import final

HUGE_PAGE_BYTES: int

@final
class Mapping:
    def __new__(cls, descriptor: int, offset: int, size: int) -> Mapping: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
