"""Holds rlzoo to its public API, which `promises.txt` lists line by line."""

import promises
import pytest

import rlzoo


def test_every_promise_is_kept_and_none_is_unlisted():
    now, pinned = promises.promised(), promises.pinned()
    assert sorted(pinned - now) == [], "These are gone or have changed, which breaks programs."
    assert sorted(now - pinned) == [], "If these are meant, run: python tests/promises.py"


def test_the_page_lists_what_rlzoo_exports():
    assert sorted(promises.table("Names")["rlzoo"]) == sorted(rlzoo.__all__)


def test_each_member_on_the_page_is_pinned():
    pinned = "\n".join(promises.pinned())
    for owner, names in promises.table("Members").items():
        for name in names:
            assert f".{owner}.{name} needs" in pinned or f".{owner} has {name}" in pinned


@pytest.mark.parametrize(
    ("changed", "breaks"),
    [
        (lambda path, episodes=10, *, seed=0, video=None: None, False),
        (lambda path, episodes=10, video=None, *, seed=0: None, False),
        (lambda path, video=None, episodes=10, *, seed=0: None, True),
        (lambda path, *, episodes=10, seed=0: None, True),
        (lambda path, episodes=5, *, seed=0: None, True),
        (lambda path, episodes=10: None, True),
        (lambda path, episodes=10, *, seed=0, video: None, True),
        (lambda folder, episodes=10, *, seed=0: None, True),
    ],
)
def test_a_signature_loses_a_line_just_when_a_call_would_break(changed, breaks):
    before = set(promises.call("f", lambda path, episodes=10, *, seed=0: None))
    assert bool(before - set(promises.call("f", changed))) == breaks
