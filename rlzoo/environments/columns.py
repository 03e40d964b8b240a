"""Values of a space without parts as one array, with no cast that would change their meaning."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rlzoo.core.errors import UsageError
from rlzoo.spaces.words import Words, encode

_WATCHED_ROWS = 1_000
# A feature that moves by less is taken for a constant with a simulator's rounding in it.
_LEAST_CHANGE = 1e-3
_REMEDY = (
    ". Give the space a type that holds it, such as float32. If the loss is meant, or a run has "
    "learnt with it, cast the values in the environment"
)


class Column:
    """Reads rows of a space into `dtype`. Axes of length 1 may be missing or added."""

    def __init__(self, space: Any, path: str, dtype: Any, watch_rounding: bool = False) -> None:
        self._space, self._path, self._dtype = space, path, np.dtype(dtype)
        self._shape, self._is_words = space.shape, isinstance(space, Words)
        self._is_whole = space.dtype.kind != "f"
        # The values of a Box that is read as float32 must still fit the Box's own type.
        self._own = space.dtype if isinstance(space, Box) else self._dtype
        is_rounded = watch_rounding and not np.can_cast(self._own, self._dtype)
        self._rows_to_watch = _WATCHED_ROWS if is_rounded else 0
        self._extremes: list[np.ndarray] = []

    def read(self, values: Sequence[Any] | np.ndarray) -> np.ndarray:
        """A copy, as [len(values), *shape]."""
        if self._is_words:
            values = [encode(x) if isinstance(x, str) else x for x in values]
        try:
            array = np.array(values)
        except (ValueError, TypeError):
            array = np.array([self._shaped(self._row(value))[0] for value in values])
        if array.dtype.kind not in "biuf":
            array = self._numbers(array, values)
        if array.shape[1:] != self._shape:
            array = self._shaped(array)
        if self._rows_to_watch > 0 and array.dtype.kind != "b":
            self._watch(array)
        if not self._is_whole or array.dtype == self._own:
            return array.astype(self._dtype, copy=False)
        if array.dtype.kind != "f" and self._own == self._dtype:
            cast = array.astype(self._dtype)
            if not np.count_nonzero(cast != array):
                return cast
        self._require_held(array)
        return array.astype(self._dtype)

    def _row(self, value: Any) -> np.ndarray:
        try:
            return np.array([value])
        except (ValueError, TypeError) as error:
            raise self._misfit(str(error)) from None

    def _shaped(self, array: np.ndarray) -> np.ndarray:
        if [n for n in array.shape[1:] if n != 1] != [n for n in self._shape if n != 1]:
            raise UsageError(
                f"'{self._path}' has shape {array.shape[1:]}, but its space has {self._shape}."
            )
        return array.reshape(len(array), *self._shape)

    def _numbers(self, array: np.ndarray, values: Any) -> np.ndarray:
        """NumPy would read None as NaN, and parse text. A row of a mixed table is of objects."""
        if array.dtype != object:
            odd = next((x for x in values if np.asarray(x).dtype.kind not in "biuf"), array)
            raise self._misfit(f"{odd!r:.80} is not made of real numbers")
        for value in array.flat:
            if value is None or isinstance(value, str | bytes):
                raise self._misfit(f"{value!r:.80} is not a number")
        try:
            return array.astype(float)
        except (ValueError, TypeError, OverflowError) as error:
            raise self._misfit(str(error)) from None

    def _require_held(self, array: np.ndarray) -> None:
        own = self._own
        low, high = (0, 1) if own.kind == "b" else (np.iinfo(own).min, np.iinfo(own).max)
        is_box = isinstance(self._space, Box)
        remedy = _REMEDY if is_box else ""
        if array.dtype.kind == "f":
            for value in array[array != np.rint(array)][:1]:
                raise self._misfit(f"{value} is not a whole number{remedy}")
        if array.size and (array.min() < low or array.max() > high):
            value = array.min() if array.min() < low else array.max()
            raise self._misfit(f"{own} cannot hold {value}{remedy}")

    def _watch(self, array: np.ndarray) -> None:
        """Any float64 is rounded. Information is lost where all of a feature's change is."""
        seen = np.concatenate([*self._extremes, array])
        self._extremes = [seen.min(0, keepdims=True), seen.max(0, keepdims=True)]
        self._rows_to_watch -= len(array)
        if self._rows_to_watch > 0:
            return
        low, high = map(np.ravel, self._extremes)
        with np.errstate(over="ignore", invalid="ignore"):
            step, change = np.spacing(abs(high).astype(np.float32)), high - low
        for index in np.flatnonzero((change >= _LEAST_CHANGE) & (change < step))[:1]:
            raise UsageError(
                f"Element {index} of '{self._path}' has stayed between {low[index]} and "
                f"{high[index]}, where float32, which rlzoo computes in, has steps of "
                f"{step[index]:g}. Subtract its offset in the environment. If its changes do not "
                "matter, make the space float32."
            )

    def _misfit(self, problem: str) -> UsageError:
        return UsageError(f"'{self._path}' does not fit {self._space}: {problem.rstrip('.')}.")
