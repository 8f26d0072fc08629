"""Parses a list in a CSV cell, as JSON has it or as Python and NumPy print it.

pandas writes a cell as Python prints it. Python's own parser will not do for those: NumPy puts no
commas between items, so ['a' 'b'] would be the one string 'ab', and [1 -2] a subtraction.
"""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

STARTS = ("[", "(", "array(")
_TOKEN = re.compile(
    r"""
    (?P<skipped>[\s,]+|(?:dtype|shape)=(?:\([^)]*\)|[^,)]+))
    |(?P<string>b?(?:'[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*"))
    |(?P<open>[\[(])
    |(?P<call>(?:np\.\w+|array|list)\()
    |(?P<close>[\])])
    |(?P<word>[^\s,()\[\]'"]+)
    |(?P<stray>.)
    """,
    re.VERBOSE,
)
_DECIMAL_COMMAS = re.compile(r"[^'\"]*\d,\d+\s+[-\d]")  # as in [1,5 2,5]
_WORDS = {
    **dict.fromkeys(("None", "null", "NULL", "<NA>")),
    **dict.fromkeys(("True", "true", "np.True_"), True),
    **dict.fromkeys(("False", "false", "np.False_"), False),
}
_CLOSING = {"[": "]", "(": ")"}


class ShortenedError(ValueError):
    """NumPy has left out the middle of an array, as it does above 1,000 items."""


def parse(cell: str, parse_float: Callable[[str], Any]) -> Any:
    """Return the value in a cell, or raise a ValueError."""
    with suppress(ValueError):
        return json.loads(cell, parse_float=parse_float)
    if _DECIMAL_COMMAS.match(cell):
        raise ValueError(cell)
    items: list[Any] = []
    outer: list[tuple[str, list[Any]]] = []
    for token in _TOKEN.finditer(cell):
        kind, text = token.lastgroup, token[0]
        if kind == "word":
            items.append(_word(text, parse_float))
        elif kind == "string":
            items.append(_string(text))
        elif kind in ("open", "call"):
            outer.append((text, items))
            items = []
        elif kind == "close" and outer and text == _CLOSING[outer[-1][0][-1]]:
            (opening, items), inner = outer.pop(), items
            items.extend([inner] if opening in _CLOSING else inner)  # np.int64(1) is only 1.
        elif kind != "skipped":
            raise ValueError(cell)
    # Accountants write a negative number in brackets, which is no tuple.
    is_bracketed = cell.lstrip().startswith("(") and "," not in cell and items != [[]]
    if outer or len(items) != 1 or is_bracketed:
        raise ValueError(cell)
    return items[0]


def _word(text: str, parse_float: Callable[[str], Any]) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if text == "...":
        raise ShortenedError(text)
    if "_" in text:
        raise ValueError(text)
    return int(text) if text.lstrip("+-").isdigit() else parse_float(text)


def _string(text: str) -> Any:
    if text[0] != "b" and "\\" not in text:
        return text[1:-1]
    try:
        return ast.literal_eval(text)
    except SyntaxError as error:
        raise ValueError(text) from error
