"""Returns freed memory to the system."""

import ctypes
import platform


def release_free_memory() -> None:
    """glibc keeps what one thread has freed for that thread alone, so each phase would add to the last one's peak."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
