"""Returns freed memory to the system."""

import ctypes
import sys


def release_free_memory() -> None:
    """glibc keeps what one thread has freed for that thread alone, so each phase would add to the last one's peak."""
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)
