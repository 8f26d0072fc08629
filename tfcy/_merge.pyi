from typing import final

@final
class Share: ...
