"""Marks for single cases of a test."""

import pytest


def exhaustive(*values):
    """A long case whose code another case runs too, so that CI may leave it out."""
    return pytest.param(*values, marks=pytest.mark.exhaustive)
