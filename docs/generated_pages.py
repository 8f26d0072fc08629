"""A Sphinx extension that writes the pages in `docs/generated/` before each build.

They are the API reference, which lists what `tools/public_api.py` finds public, the options of
the command line, and copies of `CONTRIBUTING.md` and `CHANGELOG.md`.
"""

import inspect
import re
import textwrap
import types
from collections import defaultdict
from pathlib import Path

import click

import tfcy.cli
from tools import public_api

FOLDER = Path(__file__).parent / "generated"
COPIED = ("CONTRIBUTING.md", "CHANGELOG.md")


def heading(text, underline):
    return f"{text}\n{underline * len(text)}"


def indented(text):
    return textwrap.indent(text, "   ")


def public_names():
    """Return the names of each public function and class, with the one to document it under first.

    That is the name in the module that defines it, or else the most specific one.
    """
    names = defaultdict(list)
    for _, _, items in public_api.sections():
        for name, item in items.items():
            if callable(item):
                names[item].append(name)
    for item, aliases in names.items():
        aliases.sort(
            key=lambda name: (name.rpartition(".")[0] != item.__module__, -name.count("."))
        )
    return dict(names)


def member_directives(cls, public_bases):
    """Yield the directive and the name of each member that needs an entry of its own."""
    entries = re.findall(r"^(\w[\w, ]*?)(?: : .*)?\n    ", inspect.getdoc(cls), re.M)
    described = {name for entry in entries for name in entry.split(", ")}
    for name in public_api.members(cls):
        if (name.startswith("_") and name != "__call__") or not hasattr(cls, name):
            continue
        if name not in vars(cls) and any(hasattr(base, name) for base in public_bases):
            continue
        member = getattr(cls, name)
        if isinstance(member, types.WrapperDescriptorType):  # it has only Python's own docstring
            continue
        if isinstance(member, property):
            yield "autoproperty", name
        elif callable(member):
            yield "automethod", name
        elif name not in described:
            yield "autoattribute", name


def class_entry(path, cls, names):
    bases = [base for base in cls.__mro__[1:] if base in names]
    kind = "autoexception" if issubclass(cls, Exception) else "autoclass"
    hidden_signature = "()" if cls.__name__ in public_api.NEVER_CONSTRUCTED else ""
    parts = [f".. {kind}:: {path}{hidden_signature}"]
    if bases:
        parts.append(indented(f"It is a subclass of :class:`{names[bases[0]][0]}`."))
    module, _, class_name = path.rpartition(".")
    for directive, name in member_directives(cls, bases):
        parts.append(indented(f".. {directive}:: {module}::{class_name}.{name}"))
    return "\n\n".join(parts)


def entry(name, item, names):
    if not callable(item):
        return f".. py:data:: {name.rpartition('.')[2]}\n   :value: {item!r}"
    text = class_entry(name, item, names) if inspect.isclass(item) else f".. autofunction:: {name}"
    if aliases := names[item][1:]:
        text += f"\n\n   It is also available as {', '.join(f'`{alias}`' for alias in aliases)}."
    return text


def module_page(module, items, names):
    parts = [heading(module, "="), f".. automodule:: {module}"]
    links = []
    for name, item in items.items():
        if callable(item) and names[item][0] != name:
            links.append(f":obj:`{name.rpartition('.')[2]} <{names[item][0]}>`")
        else:
            parts.append(entry(name, item, names))
    if links:
        parts += [heading("From other modules", "-"), ", ".join(links)]
    return parts


def returned_page(title, text, items, names):
    entries = [
        class_entry(f"{cls.__module__}.{cls.__name__}", cls, names) for cls in items.values()
    ]
    return [heading(title, "="), text, *entries]


def protos_page():
    classes = ", ".join(f"`{name}`" for name in dir(tfcy.protos))
    return [heading("tfcy.protos", "="), ".. automodule:: tfcy.protos", f"It has {classes}."]


def api_pages():
    """Return the paragraphs of each page, by the page's name."""
    names = public_names()
    *modules, returned = public_api.sections()
    pages = {}
    for title, _, items in modules:
        module = title.strip("`")
        pages[module] = module_page(module, items, names)
    pages["tfcy.protos"] = protos_page()
    pages["returned"] = returned_page(*returned, names)
    contents = ".. toctree::\n   :maxdepth: 1\n\n" + indented("\n".join(pages))
    introduction = "These pages describe every public name, module by module."
    pages["api"] = [heading("Python API", "="), introduction, contents]
    return pages


def options_page():
    main = tfcy.cli.main
    parent = click.Context(main, info_name="tfcy", terminal_width=88, **main.context_settings)
    parts = [heading("Command-line options", "=")]
    for name, command in main.commands.items():
        text = click.Context(command, parent, info_name=name).get_help()
        parts += [heading(f"tfcy {name}", "-"), ".. code-block:: text", indented(text)]
    return parts


def write_pages(_app):
    pages = {**api_pages(), "options": options_page()}
    files = {f"{name}.rst": "\n\n".join(parts) + "\n" for name, parts in pages.items()}
    for name in COPIED:
        text = (public_api.ROOT / name).read_text().replace("](docs/", "](../")
        files[name.lower()] = text.replace("](CHANGELOG.md", "](changelog.md")

    FOLDER.mkdir(exist_ok=True)
    for path in FOLDER.iterdir():
        path.unlink()
    for name, text in files.items():
        (FOLDER / name).write_text(text)


def redirect_links(_app, _page, source):
    """Point links at the copies, since Sphinx reads nothing outside `docs/`."""
    for name in COPIED:
        source[0] = source[0].replace(f"../{name}", f"generated/{name.lower()}")


def protect_first_line(_app, kind, _name, _item, _options, lines):
    """Put an empty comment first, or napoleon would take the text before a colon for a type."""
    if kind in ("attribute", "property") and lines:
        lines[:0] = ["..", ""]


def setup(app):
    app.connect("autodoc-process-docstring", protect_first_line, priority=400)  # before napoleon
    app.connect("builder-inited", write_pages)
    app.connect("source-read", redirect_links)
    return {"parallel_read_safe": True}
