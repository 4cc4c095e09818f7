"""Users' text, in whichever encoding their editor or shell wrote it."""

import codecs

from bs4.dammit import UnicodeDammit

# Tried in order where there is no byte order mark. Latin-1 fits any bytes, so no statistical guess is ever made.
_ENCODINGS = ["utf-8", "cp1252", "latin-1"]
_EMPTY_FILES = (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def decode_text(content: bytes) -> str:
    """Text in UTF-8, PowerShell's UTF-16 or Excel's cp1252, less its byte order mark."""
    return "" if content in _EMPTY_FILES else UnicodeDammit(content, user_encodings=_ENCODINGS).unicode_markup or ""
