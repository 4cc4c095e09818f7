"""Reading JSON, with the line of any fault."""

import re
from pathlib import Path
from typing import Any

import msgspec

from yolo_eval.datasets.files.reading import MIB, BadFile, collector_paused, read_text

MAX_JSON_BYTES = 2047 * MIB


def read_json(path: str | Path, shape: Any = Any, expected: str = "cannot be read") -> Any:
    """Read a JSON file as the type `shape`. `expected` describes that shape to the user if the file has another."""
    text = read_text(path, MAX_JSON_BYTES)
    try:
        with collector_paused():
            return msgspec.json.decode(text, type=shape)
    except msgspec.ValidationError as error:
        raise BadFile(f"{path}: {expected}. {str(error).replace('$.', '')}") from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        place = ""
        if byte := re.search(r"\(byte (\d+)\)", str(error)):
            content = text.encode()
            line = content.count(b"\n", 0, int(byte[1])) + 1
            place = f":{line}, at {content[int(byte[1]) :][:20].decode(errors='replace')!r}"
        raise BadFile(f"{path}{place}: not valid JSON: {error}") from None
