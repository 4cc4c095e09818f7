"""One model for several threads."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import NDArray

from yolo_eval.backends.protocol import Streams
from yolo_eval.backends.runtimes.protocol import Runtime


class RuntimePool:
    """Threads share one runtime where it allows that; otherwise each gets its own, which it leaves to a successor."""

    def __init__(self, open: Callable[[], Runtime], streams: Streams) -> None:
        self.first = open()  # describes them all
        # A copy per core would fill an accelerator's memory and gain nothing.
        self.streams = streams.count if self.first.device == "cpu" else 1
        self._open = open
        self._lock = threading.Lock()
        self._idle = [self.first]
        self._owned: dict[threading.Thread, Runtime] = {}

    def run(self, batch: NDArray[Any]) -> Sequence[NDArray[Any]]:
        """Every output. They stay valid until this thread's next call."""
        return (self.first if self.first.shareable else self._own()).run(batch)

    def _own(self) -> Runtime:
        thread = threading.current_thread()
        with self._lock:
            if thread not in self._owned:
                self._idle += [self._owned.pop(other) for other in list(self._owned) if not other.is_alive()]
                self._owned[thread] = self._idle.pop() if self._idle else self._open()
            return self._owned[thread]
