"""Holds rlzoo to its public API, which `promises.toml` lists."""

import promises
import pytest

import rlzoo


def test_every_promise_is_kept_and_none_is_unlisted():
    now, pinned = promises.promised(), promises.pinned()
    assert promises.broken(pinned, now) == [], "These are gone or changed, which breaks programs."
    assert now == pinned, "If what is new is meant, run: python tests/promises.py"


def test_the_page_lists_what_rlzoo_exports():
    assert sorted(promises.table("Names")["rlzoo"]) == sorted(rlzoo.__all__)


def test_each_member_on_the_page_is_pinned():
    pinned = promises.pinned()
    for owner, names in promises.table("Members").items():
        for name in names:
            assert f"{owner}.{name}" in pinned["calls"] or name in pinned["members"][owner]


def breaks(table, before, after, new_format="2"):
    old = {"stored": {"format": ["2"]}, table: {"format": ["2"], "x": [*before]}}
    new = {"stored": {"format": [new_format]}, table: {"format": [new_format]}}
    new[table] |= {} if after is None else {"x": [*after]}
    return bool(promises.broken(old, new))


@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        (lambda path, episodes=10, *, seed=0, video=None: None, False),
        (lambda path, episodes=10, video=None, *, seed=0: None, False),
        (lambda path, episodes=10, seed=0: None, False),
        (lambda path, video=None, episodes=10, *, seed=0: None, True),
        (lambda path, *, episodes=10, seed=0: None, True),
        (lambda path, episodes=5, *, seed=0: None, True),
        (lambda path, episodes=10: None, True),
        (lambda path, episodes=10, *, seed=0, video: None, True),
        (lambda folder, episodes=10, *, seed=0: None, True),
    ],
)
def test_a_signature_is_broken_just_when_a_call_would_be(changed, expected):
    before = promises.parameters(lambda path, episodes=10, *, seed=0: None)
    assert breaks("calls", before, promises.parameters(changed)) == expected


@pytest.mark.parametrize(
    ("table", "after", "expected"),
    [
        ("fields", "cba", False),
        ("fields", "a", True),
        ("parts", "abc", False),
        ("parts", "ba", True),
        ("modules", None, True),
    ],
)
def test_names_may_come_and_never_go(table, after, expected):
    assert breaks(table, "ab", after) == expected


def test_what_is_stored_holds_until_the_next_format():
    assert breaks("stored", "ab", "a")
    assert not breaks("stored", "ab", "a", new_format="3")
