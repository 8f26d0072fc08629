"""Record the public interface in tests/kept/interface.json.

A name or a fact leaves it only if an upgrade step in the changelog's latest section names it.
"""

import ast
import importlib
import inspect
import json
import re
import textwrap
from pathlib import Path

import click

import tfcy
import tfcy.cli

ROOT = Path(__file__).parent.parent
INTERFACE = ROOT / "tests" / "kept" / "interface.json"
CHANGELOG = ROOT / "CHANGELOG.md"
MODULES = (
    "tfcy errors dtypes native serving data train nn summary raw_ops ops ops.math ops.linalg "
    "ops.nn ops.image ops.io ops.strings ops.random ops.bitwise ops.audio"
)
# Classes that callers get from a function, and never name.
RETURNED = {
    "callable": "session.Callable",
    "function": "building.function.Function",
    "concrete function": "building.concrete.ConcreteFunction",
    "stats": "memory.Stats",
    "runtime info": "library.RuntimeInfo",
    "batcher stats": "batcher.BatcherStats",
    "scoring summary": "_tables.scoring.scores.Summary",
    "sparse spec": "_values.composite.SparseSpec",
    "ragged spec": "_values.composite.RaggedSpec",
}
NEVER_CONSTRUCTED = {
    *("Model", "Operation", "Output", "Signature", "Dataset", "Iterator", "SummaryWriter"),
    *(path.rpartition(".")[2] for path in RETURNED.values()),
}
# Members of a callable.
_FOR_TFCY_ALONE = {"request", "executable", "choice", "effects", "merge_check", "run_many", "specs"}
_PROTOCOLS = re.compile(
    "__(call|enter|exit|iter|next|len|getitem|array|dlpack|index|float|int|neg|abs|invert|[lg][te]|"
    "r?(add|sub|mul|truediv|floordiv|mod|pow|matmul|and|or|xor))__"
)
_ON_INSTANCES = object()
_PLAIN = (bool, int, float, str, tuple, type(None))


def sections():
    """Yield each heading, its text, and its objects by their full names."""
    for name in MODULES.split():
        module = importlib.import_module(path := name if name == "tfcy" else f"tfcy.{name}")
        items = {f"{path}.{key}": getattr(module, key) for key in sorted(module.__all__)}
        yield (
            f"`{path}`",
            module.__doc__,
            {k: v for k, v in items.items() if not inspect.ismodule(v)},
        )
    returned = {}
    for title, path in RETURNED.items():
        module, _, name = f"tfcy.{path}".rpartition(".")
        returned[f"<{title}>"] = getattr(importlib.import_module(module), name)
    yield "Returned objects", "Functions return these. Their classes' names are private.", returned


def _set_on_self(cls):
    yield from getattr(cls, "__dataclass_fields__", ())
    for method in filter(inspect.isfunction, vars(cls).values()):
        if method.__code__.co_filename.startswith(str(ROOT)):
            for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(method)))):
                is_set = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
                if is_set and getattr(node.value, "id", None) == "self":
                    yield node.attr


def members(cls):
    """Return its public attributes, without those of Python's own classes."""
    found = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("tfcy"):
            found.update(dict.fromkeys(_set_on_self(base), _ON_INSTANCES), **vars(base))
    keys = [k for k in found if not k.startswith("_") or _PROTOCOLS.fullmatch(k)]
    return {key: getattr(cls, key, _ON_INSTANCES) for key in sorted({*keys} - _FOR_TFCY_ALONE)}


def parameters(item):
    """Return them without `self` and private ones, or None if it is no function or class."""
    if inspect.isclass(item) and item.__name__ in NEVER_CONSTRUCTED:
        return None
    if inspect.isclass(item) and (written := re.match(r"\w+\((.*)\)\n", item.__doc__ or "")):
        item = eval(f"lambda {written[1]}: None")  # a compiled class says them in its docstring
    elif inspect.isclass(item):
        starts = (vars(base).get(key) for base in item.__mro__ for key in ("__init__", "__new__"))
        starts = (getattr(start, "__func__", start) for start in starts)
        item = next(filter(inspect.isfunction, starts), None)
    if not callable(item) or type(item).__name__ == "wrapper_descriptor":
        return None
    listed = inspect.signature(item).parameters.values()
    return [p for p in listed if p.name not in ("self", "cls") and not p.name.startswith("_")]


def _facts(item):
    if isinstance(item, _PLAIN):
        return [] if item is None else [f"= {item!r}"]
    facts = []
    if inspect.isclass(item) and issubclass(item, Exception | tuple):
        facts += [f"is a {base.__name__}" for base in item.__mro__[1:-1]]
        facts += [f"field {i}: {name}" for i, name in enumerate(getattr(item, "_fields", ()))]
    if (listed := parameters(item)) is None:
        return facts
    for position, p in enumerate(listed):
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            facts.append("*" if p.kind is p.VAR_POSITIONAL else "**")
            continue
        facts += [f"{position}: {p.name}"] * (p.kind is not p.KEYWORD_ONLY)
        facts += [p.name] * (p.kind is not p.POSITIONAL_ONLY)
        if p.default is not p.empty:
            facts.append(f"{p.name}={getattr(p.default, '__name__', None) or repr(p.default)}")
    needed = [p.name for p in listed if p.default is p.empty and p.kind.name[:3] != "VAR"]
    return [*facts, f"needs {len(needed)}"]


def interface():
    """Return, for each public name and flag, the facts that a program may rely on."""
    found = {f"tfcy.{name}": [] for name in tfcy.__all__}
    found |= {f"tfcy.protos.{name}": [] for name in dir(tfcy.protos)}
    for _, _, items in sections():
        for name, item in items.items():
            found[name] = _facts(item)
            for key, member in members(item).items() if inspect.isclass(item) else ():
                found[f"{name}.{key}"] = _facts(member)
    for name, command in tfcy.cli.main.commands.items():
        needed = [p.name for p in command.params if p.required]
        found[f"tfcy {name}"] = [f"needs {len(needed)}"]
        for p in command.params:
            facts = [p.type.name, f"takes {p.nargs}", *getattr(p.type, "choices", ())]
            facts += [f"= {p.default!r}"] if isinstance(p.default, _PLAIN) else []
            facts += ["flag"] * getattr(p, "is_flag", False) + ["repeats"] * p.multiple
            is_option = isinstance(p, click.Option)
            for spelling in [*p.opts, *p.secondary_opts] if is_option else [p.name.upper()]:
                found[f"tfcy {name} {spelling}"] = facts
    return found


def lacking(interface, other):
    """Return the facts of `other` that `interface` does not keep. It may need fewer arguments."""

    def is_kept(fact, facts):
        if fact.startswith("needs "):
            return any(f"needs {count}" in facts for count in range(int(fact[6:]) + 1))
        if fact == "integer range" and "integer" in facts:  # it takes more values than it did
            return True
        return fact in facts

    gaps = {
        name: [f for f in facts if not is_kept(f, interface[name])] if name in interface else "gone"
        for name, facts in other.items()
    }
    return {name: gap for name, gap in gaps.items() if gap}


def without_signature(docstring):
    """Return a docstring without the first line in which a compiled class gives its parameters."""
    return re.sub(r"^\w+\(.*\)\n+", "", docstring)


def upgraded_names(changelog):
    """Return what stands in backticks in the upgrade steps of the latest section."""
    latest = changelog.split("\n## ")[1]
    steps = latest.partition("\n### Upgrading\n")[2].partition("\n### ")[0]
    return set(re.findall("`([^`]+)`", steps))


def updated(kept, current, changelog):
    """Return the record with what is new, and without the breaks that have an upgrade step."""
    excused = upgraded_names(changelog) & lacking(current, kept).keys()
    record = {name: facts for name, facts in kept.items() if name not in excused}
    for name, facts in current.items():
        record[name] = list(dict.fromkeys([*record.get(name, ()), *facts]))
    return record


def main():
    kept = updated(json.loads(INTERFACE.read_text()), interface(), CHANGELOG.read_text())
    lines = (f"{json.dumps(name)}: {json.dumps(kept[name])}" for name in sorted(kept))
    INTERFACE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
