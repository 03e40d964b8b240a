"""The logs of a run: `metrics.csv`, `timing.csv` and TensorBoard events."""

import contextlib
import csv
import io
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from rlzoo.core.files import read_if_present, replace_text, writing
from rlzoo.core.metrics import INFO, SUCCESS
from rlzoo.runs.folder import RunFolder

Row = dict[str, float]

# Each column of successes, with the one that has a value for every episode.
_SUCCESSES = {INFO + SUCCESS: "episode/length", f"eval/{INFO}{SUCCESS}": "eval/length"}


class Table:
    """A CSV file whose header grows as new columns turn up. A row is on the disk once added."""

    def __init__(self, path: Path, rows: Iterable[Row]) -> None:
        self.rows = list(rows)
        self._path = path
        self.columns = dict.fromkeys(["step", *(name for row in self.rows for name in row)])
        self._rewrite()

    def add(self, row: Row) -> None:
        self.rows.append(row)
        self._write_last(replaced=0)

    def amend(self, cells: Row) -> None:
        """Adds to the last row."""
        replaced = len(self._line())
        self.rows[-1] |= cells
        self._write_last(replaced)

    def _line(self) -> bytes:
        csv.DictWriter(text := io.StringIO(), self.columns, lineterminator="\n").writerow(
            self.rows[-1]
        )
        return text.getvalue().encode()

    def _write_last(self, replaced: int) -> None:
        if self.rows[-1].keys() - self.columns.keys():
            self.columns |= dict.fromkeys(self.rows[-1])
            self._rewrite()
            return
        with writing(self._path), self._path.open("ab") as file:
            if replaced:
                file.truncate(file.tell() - replaced)
            file.write(self._line())

    def _rewrite(self) -> None:
        header, text = io.StringIO(), io.StringIO()
        # The writer quotes only the line breaks that it uses itself, and a name may hold either.
        csv.writer(header, lineterminator="\r\n").writerow(self.columns)
        text.write(header.getvalue().removesuffix("\r\n") + "\n")
        csv.DictWriter(text, self.columns, lineterminator="\n").writerows(self.rows)
        replace_text(self._path, text.getvalue())


class Logs:
    """Averages what iterations report, and writes it as rows.

    `metrics.csv` holds nothing that depends on the clock, so that it is the same however often a
    run was resumed. Times go to `timing.csv` and to TensorBoard.
    """

    def __init__(self, folder: RunFolder, step: int, snapshot: Mapping[str, Any] | None) -> None:
        """Rows that were written after the snapshot are dropped: the run will write them again."""
        self._sums: dict[str, list[float]] = snapshot["sums"] if snapshot else {}
        self.metrics = Table(folder.metrics, snapshot["rows"] if snapshot else [])
        self._timing = Table(folder.timing, _read_timing(folder.timing)[: len(self.metrics.rows)])
        earlier = self._timing.rows[-1]["seconds"] if self._timing.rows else 0.0
        self._origin = time.monotonic() - earlier
        self._last = step, earlier
        self._paused_at: float | None = self._origin + earlier
        self._events = folder.path / f"events.out.tfevents.{time.time_ns()}.rlzoo"
        self._plotted = -1
        for row in self.metrics.rows:
            self._plotted = self._place(int(row["step"]))
        # A start event makes TensorBoard forget what earlier files say from that step on.
        start = Event(step=self._plotted + 1, session_log=SessionLog(status=SessionLog.START))
        self._write_events(Event(file_version="brain.Event:2"), start)

    @property
    def seconds(self) -> float:
        """Time spent in the training loop, over all resumes."""
        return (self._paused_at or time.monotonic()) - self._origin

    @contextlib.contextmanager
    def timed(self) -> Iterator[None]:
        """The time between two such blocks does not count."""
        self._origin, self._paused_at = time.monotonic() - self.seconds, None
        try:
            yield
        finally:
            self._paused_at = time.monotonic()

    def add(self, metrics: Mapping[str, list[float]]) -> None:
        for name, values in metrics.items():
            total = self._sums.setdefault(name, [0.0, 0])
            total[0] += sum(values)
            total[1] += len(values)

    def write_row(self, step: int) -> Row:
        for name, episodes in _SUCCESSES.items():
            # Some environments tell only of success, so an episode that tells nothing has failed.
            if episodes in self._sums and (name in self._sums or name in self.metrics.columns):
                self._sums[name] = [self._sums.get(name, [0.0])[0], self._sums[episodes][1]]
        means = {name: total / count for name, (total, count) in sorted(self._sums.items())}
        self._sums = {}
        self.metrics.add({"step": step, **means})
        (last_step, last_seconds), seconds = self._last, self.seconds
        self._last = step, seconds
        self._timing.add({"step": step, "seconds": round(seconds, 4)})
        speed = (step - last_step) / max(seconds - last_seconds, 1e-9)
        self._plotted = self._place(step)
        self._plot({**means, "time/steps_per_second": speed})
        return dict(self.metrics.rows[-1])

    def amend_row(self, cells: Row) -> None:
        self.metrics.amend(cells)
        self._plot(cells)

    def write_pictures(self, step: int, pictures: Mapping[str, np.ndarray]) -> None:
        for name, picture in pictures.items():
            png = tf.io.encode_png(np.round(255 * picture[..., None]).astype(np.uint8)).numpy()
            height, width = picture.shape
            image = Summary.Image(
                height=height, width=width, colorspace=1, encoded_image_string=png
            )
            value = Summary.Value(tag=_tag(name), image=image)
            self._write_events(Event(step=self._place(step), summary=Summary(value=[value])))

    def snapshot(self) -> dict[str, Any]:
        return {"sums": self._sums, "rows": self.metrics.rows}

    def _plot(self, scalars: Row) -> None:
        values = [Summary.Value(tag=_tag(name), simple_value=x) for name, x in scalars.items()]
        self._write_events(Event(step=self._plotted, summary=Summary(value=values)))

    def _place(self, step: int) -> int:
        """Where TensorBoard shows the next row. Those of a phase without steps come one apart."""
        return max(step, self._plotted + 1)

    def _write_events(self, *events: Event) -> None:
        with writing(self._events), self._events.open("ab") as file:
            for event in events:
                event.wall_time = time.time()
                RecordWriter(file).write(event.SerializeToString())


def _tag(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


def _read_timing(path: Path) -> list[Row]:
    """The rows up to the first that is damaged: a run goes on without its earlier times."""
    contents, rows = read_if_present(path) or b"", list[Row]()
    with contextlib.suppress(ValueError, KeyError, TypeError, csv.Error):
        for row in csv.DictReader(contents.decode("utf-8-sig").splitlines()):
            rows.append({"step": int(row["step"]), "seconds": float(row["seconds"])})
    return rows
