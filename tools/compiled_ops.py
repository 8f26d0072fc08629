"""Write the table of ops in docs/reference/compiled-ops.md from the compiler's rules.

    python -m tools.compiled_ops

Each module of rules gives one row. The first line of its docstring is the row's title, and a
paragraph that begins with "Limits:" says what it leaves to TensorFlow.
"""

import re
import sys
from collections import defaultdict
from pathlib import Path

import tfcy._compiler.rules.driver  # noqa: F401 (it imports all rules)
from tfcy._compiler.rules.decomposer import CONTROL_RULES
from tfcy._compiler.rules.table import RULES, SPECIAL_RULES

PAGE = Path(__file__).parent.parent / "docs" / "reference" / "compiled-ops.md"
_GENERATED = re.compile(r"(?<=<!-- ops -->\n\n).*?(?=\n\n<!-- end -->)", re.S)


def ops_by_module():
    special = [(op, rule) for op, cases in SPECIAL_RULES.items() for _, rule in cases]
    found = defaultdict(set)
    for op, rule in (*RULES.items(), *CONTROL_RULES.items(), *special):
        found[getattr(rule, "func", rule).__module__].add(op)
    return found


def spelled(ops):
    """Name an op that has several versions once, as in `Gather`/V2."""
    versions = defaultdict(list)
    for op in sorted(ops):
        versions[re.sub(r"V\d$", "", op)].append(op)
    names = []
    for first, *others in versions.values():
        later = f"/{'/'.join(op[-2:] for op in others)}" if others else ""
        names.append(f"`{first}`{later}")
    return ", ".join(names)


def row(module, ops):
    paragraphs = [" ".join(text.split()) for text in sys.modules[module].__doc__.split("\n\n")]
    title = re.match(r"Rules for (?:the )?(.*?)(?:\.$|\. )", paragraphs[0])[1]
    limits = [text.removeprefix("Limits: ") for text in paragraphs if text.startswith("Limits:")]
    sentences = "".join(f" {text[0].upper()}{text[1:]}" for text in limits)
    return f"{title} | {spelled(ops)} |{sentences}"


def current_page():
    """Return the page as it should be."""
    rows = [row(module, ops) for module, ops in sorted(ops_by_module().items())]
    table = "\n".join(["Kind | Ops | Limits", "---|---|---", *rows])
    page, count = _GENERATED.subn(lambda _: table, PAGE.read_text())
    assert count == 1, "the page has no place for the table"
    return page


if __name__ == "__main__":
    PAGE.write_text(current_page())
