from typing import final

from tfcy._plan import Plan

@final
class Share: ...

@final
class Splitter:
    def __new__(cls, plan: Plan) -> Splitter: ...
