"""The program that follows a run's folder and sends it to a tracker.

The first line of its input is the run's settings. The next, or its end, says that the run is over.
"""

import csv
import hashlib
import io
import json
import math
import os
import sys
import threading
import time
from typing import Any

import filelock

from rlzoo.core.files import json_text, read_if_present, read_json, replace_text
from rlzoo.runs.folder import RunFolder
from rlzoo.runs.trackers import SECONDS_TO_FINISH
from rlzoo.runs.trackers.services import SERVICES, Row, Service

RECORD = "trackers.json"
_SECONDS_BETWEEN = 5.0


class Sender:
    """The folder records each tracker's id for the run, and how many rows it has had."""

    def __init__(self, kind: str, folder: RunFolder, settings: dict[str, str]) -> None:
        self._kind, self._folder, self._settings = kind, folder, settings
        self._service: Service | None = None
        self._own: dict[str, Any] = {}
        self._sent = 0

    def send(self, is_over: bool) -> None:
        service = self._service = self._service or self._opened()
        # Callbacks may yet add to the last row.
        rows = self._rows()[: None if is_over else -1]
        service.send(rows[self._sent :])
        self._sent = max(len(rows), self._sent)
        if not service.queues:
            self._note(rows=self._sent)
        if is_over:
            service.end(self._final())
            self._note(rows=self._sent)

    def _opened(self) -> Service:
        kind = SERVICES[self._kind]
        # A digest, since an address may hold a password.
        place = hashlib.sha256(os.fsencode(kind.place())).hexdigest()[:12]
        self._records = read_json(self._folder.path / RECORD) or {}
        self._own = self._records.setdefault(f"{self._kind} {place}", {"id": None, "rows": 0})
        service, self._sent = (
            kind(self._folder.path, self._settings, self._own["id"]),
            self._own["rows"],
        )
        self._note(id=service.id)
        return service

    def _rows(self) -> list[Row]:
        text = (read_if_present(self._folder.metrics) or b"").decode("utf-8-sig")
        rows = csv.DictReader(io.StringIO(text[: text.rfind("\n") + 1], newline=""))
        return [{name: float(cell) for name, cell in row.items() if cell} for row in rows]

    def _final(self) -> Row | None:
        """The last evaluation, or failing that the last training return."""
        if (summary := self._folder.read_summary()) is None:
            return None
        metrics = {name: x for name, x in summary["metrics"].items() if not math.isnan(x)}
        prefix = "eval/" if "eval/return" in metrics else "episode/"
        scores = {k.removeprefix(prefix): x for k, x in metrics.items() if k.startswith(prefix)}
        return {"step": summary["step"]} | {f"final/{name}": x for name, x in scores.items()}

    def _note(self, **fields: object) -> None:
        if not fields.items() <= self._own.items():
            self._own |= fields
            replace_text(self._folder.path / RECORD, json_text(self._records, indent=2) + "\n")


def main(kind: str, folder: RunFolder) -> int:
    # Through a file of its own, since the libraries look at standard input and may read it.
    orders = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    settings, over = json.loads(orders.readline()), threading.Event()

    def await_the_end() -> None:
        orders.readline()
        over.set()
        # The run may have been killed, and then nobody else would end a tracker that hangs.
        time.sleep(SECONDS_TO_FINISH)
        os._exit(1)

    threading.Thread(target=await_the_end, daemon=True).start()
    with filelock.FileLock(folder.path / ".trackers.lock"):
        sender, told = Sender(kind, folder, settings), ""
        while True:
            is_over = over.is_set()
            try:
                sender.send(is_over)
            except Exception as error:
                if told != (told := type(error).__name__):
                    print(f"{kind} failed, and the run goes on: {told}: {error}", file=sys.stderr)
                if is_over:
                    return 1
            if is_over:
                return 0
            over.wait(_SECONDS_BETWEEN)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], RunFolder(sys.argv[2])))
