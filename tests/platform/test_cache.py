"""The store behind the cache of compiled programs."""

import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import run_python
from tfcy._platform import cache

VALUE = {"steps": [(1, 2.5, b"\0")], "name": "é", "none": None}
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TFCY_CACHE_DIR", str(tmp_path / "new" / "cache"))
    return tmp_path / "new" / "cache"


@pytest.fixture
def entry(folder):
    cache.write(cache.key("a"), VALUE)
    assert cache.read(cache.key("a")) == VALUE
    [file] = folder.iterdir()
    return file


def test_keys_tell_all_parts_apart():
    cases = [(), ("",), ("", ""), ("ab",), ("a", "b"), (b"ab",), ("a1 1:b",), ("\ud800",), ("?",)]
    assert len({cache.key(*parts) for parts in cases * 2}) == len(cases)


def test_it_is_private(entry):
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (entry, *entry.parents[:2])]
    assert modes == [0o600, 0o700, 0o700]


def test_where_it_is(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("TFCY_CACHE_DIR", "")
    cache.write(key := cache.key(), 1)
    assert cache.read(key) is None
    assert not list(tmp_path.iterdir())
    monkeypatch.delenv("TFCY_CACHE_DIR")
    cache.write(key, 1)
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    cache.write(key, 1)
    folders = {str(file.parent.relative_to(tmp_path)) for file in tmp_path.rglob("*.tfcy")}
    assert folders == {"xdg/tfcy", "home/.cache/tfcy"}


def test_damage_is_a_miss(entry):
    data = entry.read_bytes()
    for at in range(len(data)):
        for damaged in (data[:at], data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]):
            entry.write_bytes(damaged)
            assert cache.read(entry.stem) is None
    cache.write(entry.stem, VALUE)
    assert cache.read(entry.stem) == VALUE
    entry.rename(entry.with_stem(cache.key("b")))
    assert cache.read(cache.key("b")) is None


def _link(path):
    path.symlink_to(path.rename(path.with_name("elsewhere")))


@pytest.mark.parametrize("is_folder", [False, True])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.chmod(0o720),
        lambda path: path.chmod(0o702),
        pytest.param(lambda path: os.chown(path, 12345, -1), marks=as_root),
        _link,
    ],
)
def test_what_others_could_have_written_is_ignored(entry, spoil, is_folder):
    spoil(entry.parent if is_folder else entry)
    assert cache.read(entry.stem) is None
    cache.write(entry.stem, "new")
    assert cache.read(entry.stem) == (None if is_folder else "new")


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_an_entry_that_is_no_file(entry, make):
    entry.unlink()
    make(entry)
    assert cache.read(entry.stem) is None
    cache.write(entry.stem, 1)
    assert list(entry.parent.iterdir()) == [entry]


@as_root
def test_root_makes_no_folder_in_another_users_home(tmp_path, monkeypatch):
    os.chown(tmp_path, 12345, -1)
    monkeypatch.delenv("TFCY_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    cache.write(cache.key(), 1)
    assert not list(tmp_path.iterdir())
    monkeypatch.setenv("TFCY_CACHE_DIR", str(tmp_path / "asked for"))
    cache.write(cache.key(), 1)
    assert cache.read(cache.key()) == 1


def test_a_folder_that_is_full_or_cannot_be_made(folder):
    code = """
        import os, resource
        from tfcy._platform import cache
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        for ending in ("", "/" + "x" * 300):
            os.environ["TFCY_CACHE_DIR"] += ending
            cache.write(cache.key(), bytes(1000))
            assert cache.read(cache.key()) is None
    """
    done = run_python(code, prelude="")
    assert (done.stdout, done.stderr, list(folder.iterdir())) == ("", "", [])


@pytest.mark.parametrize(("limit", "number"), [("MAX_ENTRIES", 3), ("MAX_TOTAL_BYTES", 3500)])
def test_the_least_recently_used_go_and_other_files_stay(folder, monkeypatch, limit, number):
    monkeypatch.setattr(cache, limit, number)
    keys = [cache.key(name) for name in "abcd"]
    for age, key in enumerate(keys[:3], 1):
        cache.write(key, bytes(1000))
        os.utime(folder / f"{key}.tfcy", (age, age))
    partial = f"{keys[0]}.tfcy.{{:016}}.partial".format
    others = ["notes.tfcy", keys[0], "x.partial"]
    for name in (*others, partial(0)):
        (folder / name).write_bytes(bytes(5000))
        os.utime(folder / name, (0, 0))
    (folder / partial(1)).touch()
    assert cache.read(keys[0]) == bytes(1000)
    cache.write(keys[3], bytes(1000))
    kept = {f"{keys[i]}.tfcy" for i in (0, 2, 3)}
    assert {file.name for file in folder.iterdir()} == {*kept, *others, partial(1)}


def test_a_large_value_is_not_stored(folder):
    cache.write(cache.key(), bytes(cache.MAX_ENTRY_BYTES))
    assert not folder.exists()


def test_processes_share_it(folder):
    code = """
        import sys
        from tfcy._platform import cache
        for _ in range(40):
            cache.write(cache.key("shared"), sys.argv[1] * 100_000)
            assert cache.read(cache.key("shared")) in [letter * 100_000 for letter in "abc"]
    """
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda letter: run_python(code, letter, prelude=""), "abc"))
    assert [file.stem for file in folder.iterdir()] == [cache.key("shared")]


def _build_in(site, monkeypatch):
    monkeypatch.setattr(cache, "_PACKAGE", site / "tfcy")
    monkeypatch.setattr(cache, "_IMPORTED_AT", 2**63)
    return cache._build()


@pytest.mark.parametrize("is_wheel", [False, True])
def test_the_build_changes_with_the_code(tmp_path, monkeypatch, is_wheel):
    site = tmp_path / "site"
    names = ["tfcy/a.py", "tfcy/inner/b.so", "tfcy/inner/c.bin"]
    files = [site / name for name in names + ["tfcy-1.dist-info/RECORD"] * is_wheel]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("1")
        os.utime(file, (1000.5, 1000.5))
    builds = [_build_in(site, monkeypatch)]
    (site / "tfcy" / "__pycache__").mkdir()
    assert cache._build() == builds[0]
    if is_wheel:  # An image's layer has new inodes, and may have only whole seconds.
        for file in shutil.copytree(site, tmp_path / "image").rglob("*"):
            os.utime(file, (1000, 1000))
        assert _build_in(tmp_path / "image", monkeypatch) == builds[0]
    for file in files:
        file.write_text("2")
        builds.append(_build_in(site, monkeypatch))
    assert len(set(builds)) == len(builds)


def test_code_that_changes_under_a_process_turns_it_off(folder, monkeypatch):
    key = cache.key()
    monkeypatch.setattr(cache, "_IMPORTED_AT", Path(cache.__file__).stat().st_ctime_ns - 1)
    cache.write(key, 1)
    assert cache.read(key) is None
    monkeypatch.setattr(cache, "_build_at_first_use", cache._build)
    assert len({key, cache.key(), cache.key()}) == 3
