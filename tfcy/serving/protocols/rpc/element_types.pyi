from typing import final

@final
class ElementType:
    def __new__(cls, datatype: str) -> ElementType: ...
