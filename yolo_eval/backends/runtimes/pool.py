"""Lets several threads call one model."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from yolo_eval.backends.protocol import Streams
from yolo_eval.backends.runtimes.protocol import Runtime


class RuntimePool:
    """Threads share one runtime if it allows that. Otherwise each opens its own, which a later thread reuses."""

    def __init__(self, open: Callable[[], Runtime], streams: Streams) -> None:
        self.first = open()  # all instances have the same description
        # A copy per core would fill an accelerator's memory and gain nothing.
        self.streams = streams.count if self.first.device == "cpu" else 1
        self._open = open
        self._lock = threading.Lock()
        self._opened = [self.first]
        self._idle = [self.first]
        self._owned: dict[threading.Thread, Runtime] = {}

    def run(self, batch: NDArray[Any]) -> Sequence[NDArray[Any]]:
        """Return every output. They stay valid until this thread's next call."""
        if self.first.shareable:
            return self.first.run(batch)
        if self.first.device == "cpu":
            return self._own().run(batch)
        with self._lock:
            return self.first.run(batch)

    def images_per_call(self, batch_size: int) -> int:
        """A CPU is fastest on one image, which fits a core's cache. An accelerator is fastest on many."""
        return 1 if self.first.device == "cpu" else min(batch_size, self.first.max_batch or batch_size)

    def close(self) -> None:
        while self._opened:
            self._opened.pop().close()

    def _own(self) -> Runtime:
        thread = threading.current_thread()
        with self._lock:
            if thread not in self._owned:
                self._idle += [self._owned.pop(other) for other in list(self._owned) if not other.is_alive()]
                if not self._idle:
                    self._opened.append(self._open())
                    self._idle.append(self._opened[-1])
                self._owned[thread] = self._idle.pop()
            return self._owned[thread]
