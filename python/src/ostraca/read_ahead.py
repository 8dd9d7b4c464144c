"""Reads several splits at once, and gives their batches in order."""

import itertools
from collections import deque
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from ostraca.split import Batches, Split

_SPLITS_AT_ONCE = 4
_BATCHES_PER_SPLIT = 16


class _Prefetcher:
    """Its thread takes a task per batch, so it is never left blocked on a full queue."""

    def __init__(self, split: Split) -> None:
        self._batches = split.batches()
        self._thread = ThreadPoolExecutor(1, "ostraca-read")
        self._pending = deque(
            self._thread.submit(self._fetch) for _ in range(_BATCHES_PER_SPLIT)
        )

    def take(self) -> pa.RecordBatch | None:
        self._pending.append(self._thread.submit(self._fetch))
        return self._pending.popleft().result()

    def stop(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _fetch(self) -> pa.RecordBatch | None:
        return next(self._batches, None)


def read_ahead(splits: Iterable[Split]) -> Batches:
    waiting = map(_Prefetcher, splits)
    running = deque(itertools.islice(waiting, _SPLITS_AT_ONCE))
    try:
        while running:
            while (batch := running[0].take()) is not None:
                yield batch
            running.popleft().stop()
            running.extend(itertools.islice(waiting, 1))
    finally:
        for prefetcher in running:
            prefetcher.stop()
