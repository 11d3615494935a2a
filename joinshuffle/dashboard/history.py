"""The scheduler keeps the latest snapshot of each running or recent query here."""

import json
import time
from dataclasses import dataclass, replace
from typing import Any

MOST_QUERIES = 50
MOST_BYTES = 4 * 2**20  # of JSON
SILENT_SECONDS = 30.0  # A client reports twice a second while its query runs.


@dataclass(frozen=True)
class Entry:
    number: int  # in the order of first reports
    snapshot: dict[str, Any]
    nbytes: int
    heard: float
    has_client: bool = True

    @property
    def state(self) -> str:
        """Returns the query's state, which is "lost" if it was running when its client left or fell silent.

        Nobody reports the end of a query whose client has vanished.
        """
        if (state := str(self.snapshot["state"])) != "running":
            return state
        if not self.has_client or time.monotonic() - self.heard > SILENT_SECONDS:
            return "lost"
        return "waiting" if self.snapshot["is_waiting"] else state


class History:
    def __init__(self) -> None:
        # The longest silent entry comes first, so that a running query is the last to be dropped.
        self._entries: dict[str, Entry] = {}
        self._count = 0

    def record(self, text: str) -> None:
        snapshot = json.loads(text)
        if (known := self._entries.pop(snapshot["id"], None)) is None:
            self._count += 1
        number = known.number if known else self._count
        self._entries[snapshot["id"]] = Entry(number, snapshot, len(text), time.monotonic())
        while len(self._entries) > MOST_QUERIES or sum(entry.nbytes for entry in self._entries.values()) > MOST_BYTES:
            del self._entries[next(iter(self._entries))]

    def client_left(self, client: str) -> None:
        for key, entry in self._entries.items():
            if entry.snapshot["client"] == client:
                self._entries[key] = replace(entry, has_client=False)

    def latest_first(self) -> list[Entry]:
        return sorted(self._entries.values(), key=lambda entry: -entry.number)
