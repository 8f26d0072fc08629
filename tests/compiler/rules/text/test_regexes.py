"""Regular expressions match as in RE2, or are refused."""

import numpy as np
import pytest

from tests.compiler.rules.agreement import Agreement
from tests.compiler.rules.text.texts import BROKEN, MATRIX, PIECES, VECTOR, mutated, rounds, texts
from tfcy import errors
from tfcy import raw_ops as raw

ATOMS = r"""
    a a a b b c A k s é É Σ 中 😀 . . \. \n \x61 \141 \0 \x{e9} \x{d800} \Qa.\E _ { ] - [ab] [^a]
    [a-c] [^\n] [Kk] [Aa] [é-ü] [^é] []a] [a-] [\d-a] [\x00-\x{10ffff}] [^\s\S] \d \D \s \S \w \W
    [[:alpha:]] [[:^upper:]] [^[:punct:]b] \pL \PL \p{Lu} \p{^Ll} [\p{Han}\pN] \p{Any}
"""
EMPTY_ATOMS = r"^ $ \A \z \b \B (?i) (?s) (?m) (?U) (?-i) ()"
COUNTS = ["*", "+", "?", "*?", "+?", "??", "{2}", "{0}", "{1}", "{0,2}", "{1,2}?", "{2,}"]
MARKS = [bytes([byte]) for byte in b"()[]{}|\\^$*+?-:,.<>PQEipx019\xc3"]
SUBJECTS = [[b"a", b"b"], [b"a", b"b", b"c", b"A", b" ", b"\n"], PIECES, PIECES + BROKEN]


def random_pattern(rng, depth=2):
    def part():
        if rng.random() < 0.12:
            return rng.choice(EMPTY_ATOMS.split())
        atom = rng.choice(ATOMS.split()[: rng.choice([5, None])])
        if depth and rng.random() < 0.3:
            opening = rng.choice(["(", "(", "(?:", "(?:", "(?i:", "(?P<n>"])
            atom = f"{opening}{random_pattern(rng, depth - 1)})"
        return atom + (rng.choice(COUNTS) if rng.random() < 0.4 else "")

    branches = ("".join(part() for _ in range(rng.randint(0, 3))) for _ in range(rng.randint(1, 3)))
    return "|".join(branches)


def uses_of(pattern, rewrite):
    def model(x):
        attrs = {"input": x, "pattern": pattern}
        return [
            raw.StaticRegexFullMatch(**attrs),
            raw.StaticRegexReplace(**attrs, rewrite=rewrite),
            raw.StaticRegexReplace(**attrs, rewrite=rewrite, replace_global=False),
        ]

    return Agreement(model, VECTOR)


def test_random_patterns_match_as_in_re2():
    compiled = 0
    for rng in rounds(150):
        pattern = random_pattern(rng).encode()
        if rng.random() < 0.3:
            pattern = mutated(rng, pattern, MARKS)
        groups = pattern.count(b"(") - pattern.count(b"(?")
        rewrite = "<" + "|".join(f"\\{i}" for i in range(min(groups, 9) + 1)) + ">"
        try:
            graph = uses_of(pattern, rewrite)
        except errors.UnimplementedError:
            continue
        x = np.concatenate([texts(rng, 15, pieces=pieces, most=7) for pieces in SUBJECTS])
        try:
            graph.on(x, steps=False)
        except AssertionError as failure:
            raise AssertionError(pattern) from failure
        compiled += 1
    assert compiled > 75


@pytest.mark.parametrize(
    ("pattern", "rewrite"),
    [
        (r"""[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']""", ""),
        (r"<[^>]*>|https?://\S+", r" \\ "),
        (r"(\pP|\p{Sm})", r" \1 "),
        (r"\p{Cc}|\p{Cf}|\p{Mn}+", ""),
        (r"(?i)[^a-zà-ÿσ]+", "é"),
        (r"^\s+|\s+$", ""),
        (r"'s|'t| ?\pL+| ?\pN+| ?[^\s\pL\pN]+|\s+", r"\0|"),
        ("", "-"),
    ],
)
def test_usual_patterns_hold_for_all_characters(pattern, rewrite):
    planes = "".join(map(chr, range(0x20000))).encode(errors="surrogatepass")
    uses_of(pattern, rewrite).on([planes, b"", b" It's <b>http://a.b/c</b> 12 \xff "])


def test_a_pattern_may_be_a_constant_input():
    def model(x):
        replaced = raw.RegexReplace(input=x, pattern="(a+)(b)?", rewrite=r"\2\1")
        return replaced, raw.RegexFullMatch(input=x, pattern="a|ab")

    graph = Agreement(model, MATRIX)
    graph.on([[b"ab", b"xaab a"], [b"", b"a"]])
    graph.on(np.empty((0, 2), object), in_kernels=False)


@pytest.mark.parametrize(
    ("pattern", "rewrite"),
    [
        *(
            (x, "")
            for x in ["(", "a**", r"\1", r"\C", "(a*)*", "(a{50}){50}", r"\pL{999}", "[Kk]|a"]
        ),
        *[("a", r"\1"), ("a", r"\n"), ("(" * 500 + ")" * 500, "")],
    ],
)
def test_other_patterns_are_left_to_tensorflow(pattern, rewrite):
    with pytest.raises(errors.UnimplementedError, match=r"its pattern|its rewrite"):
        uses_of(pattern, rewrite)


@pytest.mark.parametrize(("pattern", "each"), [("a*b|a", b"x"), ("(a|aa)+b|(a+a+)+c", b"a")])
def test_a_long_text_that_invites_backtracking_is_matched(pattern, each):
    def oracle(x):  # RE2's own time is quadratic for the first.
        return raw.StaticRegexReplace(input=x, pattern="a", rewrite=each)

    graph = Agreement(
        lambda x: raw.StaticRegexReplace(input=x, pattern=pattern, rewrite="x"),
        VECTOR,
        oracle=oracle,
    )
    graph.on([b"a" * 500_000], steps=False)
