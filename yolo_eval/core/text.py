"""Decoding users' text files, in whichever encoding their editor or shell wrote them."""

import codecs

# Tried in order where there is no byte order mark. Latin-1 fits any bytes, so no statistical guess is ever made.
_ENCODINGS = ["utf-8", "cp1252", "latin-1"]
_EMPTY_FILES = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def decode_text(content: bytes) -> str:
    """Decode UTF-8, PowerShell's UTF-16 or Excel's cp1252, and drop any byte order mark."""
    if content.isascii():  # it reads alike in all of `_ENCODINGS`, so most runs are spared a slow import
        return content.decode()
    from bs4.dammit import UnicodeDammit

    return "" if content in _EMPTY_FILES else UnicodeDammit(content, user_encodings=_ENCODINGS).unicode_markup or ""
