"""Writes the compiler's tables of Unicode, by asking TensorFlow's kernels about each character.

Run it as `python tools/make_character_tables.py` when TensorFlow takes a newer ICU or RE2.
"""

import json
import zlib

import numpy as np

import tfcy
from tfcy import raw_ops
from tfcy._compiler.rules.text.characters import END, TABLES

CLASSES = """
    C Cc Cf Co Cs L Ll Lm Lo Lt Lu M Mc Me Mn N Nd Nl No P Pc Pd Pe Pf Pi Po Ps S Sc Sk Sm So
    Z Zl Zp Zs Arabic Armenian Bengali Bopomofo Common Cyrillic Devanagari Ethiopic Georgian Greek
    Gujarati Gurmukhi Han Hangul Hebrew Hiragana Inherited Kannada Katakana Khmer Lao Latin
    Malayalam Mongolian Myanmar Oriya Sinhala Tamil Telugu Thai Tibetan
"""
LONGEST_MAPPING = 3


def kernel(op, dtypes, **attrs):
    """Return a function that runs one op in TensorFlow. `dtypes` has the dtype of each input."""
    graph = tfcy.Graph()
    with graph.as_default():
        feeds = {name: raw_ops.Placeholder(dtype=dtype) for name, dtype in dtypes.items()}
        result = getattr(raw_ops, op)(**feeds, **attrs)
    return tfcy.Session(graph, backend="tensorflow").make_callable(result, list(feeds.values()))


def encoded(codes, template="{}"):
    return np.array([template.format(chr(c)).encode(errors="surrogatepass") for c in codes], object)


def bounds(flags):
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()


def mapping(change, codes):
    texts = zip(codes, change(encoded(codes)), strict=True)
    changed = {c: text.decode() for c, text in texts if c >= 0x80 and text.decode() != chr(c)}
    rows = [[*map(ord, text.ljust(LONGEST_MAPPING, "\0"))] for text in changed.values()]
    return list(changed), rows


def ends_word(lower, template):
    """Tell for each character whether the sigma that follows it in `template` is a final one."""
    return np.array([x.endswith("ς".encode()) for x in lower(encoded(range(END), template))])


def folding(matches, codes):
    """Return the characters that equal others if case is ignored, and those others for each."""
    texts = encoded(codes)
    groups = {c: np.array(codes)[matches(texts, f"(?i)\\x{{{c:x}}}")].tolist() for c in codes}
    groups = {c: group for c, group in groups.items() if len(group) > 1}
    return list(groups), list(groups.values())


def main():
    lower, upper = (
        kernel(op, {"input": object}, encoding="utf-8") for op in ("StringLower", "StringUpper")
    )
    matches = kernel("RegexFullMatch", {"input": object, "pattern": object})
    scripts = kernel("UnicodeScript", {"input": np.int32})(np.arange(-1, END + 1, dtype=np.int32))
    starts = np.flatnonzero(np.diff(scripts))
    valid, texts = [*range(0xD800), *range(0xE000, END)], encoded(range(END))
    cased = ends_word(lower, "{}Σ")
    tables = {
        "lower": mapping(lower, valid),
        "upper": mapping(upper, valid),
        "cased": bounds(cased),
        "uncounted": bounds(ends_word(lower, "A{}Σ") & ~cased),
        "scripts": [starts.tolist(), scripts[[0, *starts + 1]].tolist()],
        "classes": {name: bounds(matches(texts, f"\\p{{{name}}}")) for name in CLASSES.split()},
    }
    letters = {*np.flatnonzero(cased).tolist(), *tables["lower"][0], *tables["upper"][0]}
    tables["folding"] = folding(matches, sorted(letters))
    TABLES.write_bytes(zlib.compress(json.dumps(tables, separators=(",", ":")).encode(), 9))


if __name__ == "__main__":
    main()
