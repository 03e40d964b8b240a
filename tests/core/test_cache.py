import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rlzoo import UsageError
from rlzoo.core import cache


@pytest.fixture(autouse=True)
def folder(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("my cache é").absolute()))
    return Path("my cache é/rlzoo/compiled")


def test_a_value_comes_back_under_its_own_key_on_its_own_processor(monkeypatch, folder):
    cache.put(b"code", "name", 1)
    assert (cache.get("name", 1), cache.get("name", 2)) == (b"code", None)
    assert folder.stat().st_mode & 0o777 == 0o700
    monkeypatch.setattr(cache, "_processor", lambda: ["another"])
    assert cache.get("name", 1) is None


@pytest.mark.parametrize("damage", [lambda x: x[:-1], lambda x: b"", lambda x: x[:-1] + b"!"])
def test_a_damaged_entry_is_a_miss_and_is_replaced(folder, damage):
    cache.put(b"code", "name")
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.get("name") is None
    cache.put(b"code", "name")
    assert cache.get("name") == b"code"


def test_an_entry_is_not_taken_for_another(folder):
    cache.put(b"first", 1)
    cache.put(b"second", 2)
    one, other = folder.iterdir()
    one.write_bytes(other.read_bytes())
    assert {cache.get(1), cache.get(2)} in ({b"first", None}, {b"second", None})


def test_a_folder_that_others_can_write_to_is_neither_read_nor_written(folder):
    cache.put(b"code", "name")
    folder.chmod(0o777)
    cache.put(b"more", "other")
    assert cache.get("name") is None and len(list(folder.iterdir())) == 1


def test_a_folder_that_cannot_be_made_is_a_miss():
    Path("my cache é").write_text("a file")
    cache.put(b"code", "name")
    assert cache.get("name") is None


def test_what_was_unused_for_longest_makes_room(folder, monkeypatch):
    monkeypatch.setenv("RLZOO_CACHE_MB", "1")
    for name in "ab":
        cache.put(bytes(400_000), name)
    (folder / "left by a kill").write_bytes(bytes(400_000))
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    assert cache.get("a")
    cache.put(bytes(400_000), "c")
    assert [bool(cache.get(name)) for name in "abc"] == [True, False, True]
    assert len(list(folder.iterdir())) == 2


def test_a_limit_of_zero_turns_it_off_and_a_wrong_one_is_refused(folder, monkeypatch):
    monkeypatch.setenv("RLZOO_CACHE_MB", "0")
    cache.put(b"code", "name")
    assert not folder.exists()
    monkeypatch.setenv("RLZOO_CACHE_MB", "1GB")
    with pytest.raises(UsageError, match="RLZOO_CACHE_MB must be a whole number"):
        cache.get("name")


def test_readers_never_see_a_mixture_of_writers():
    def use(number):
        cache.put(bytes([number]) * 100_000, "name")
        return len(set(cache.get("name")))

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(use, range(40))) == {1}
