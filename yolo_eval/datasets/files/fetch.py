"""Fetching one file over HTTP. Nothing else in the package opens a connection."""

import os
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from yolo_eval.core.console import notice, progress
from yolo_eval.core.errors import InputError
from yolo_eval.core.files import writing
from yolo_eval.datasets.files.reading import MIB

MIRROR_VARIABLE = "YOLO_EVAL_MIRROR"
DEMO_COMMAND = "python val.py --data demo.yaml --weights data/demo.pt --imgsz 256"

_OFFICIAL_PLACES = ("github.com/ultralytics/", "ultralytics.com/", "images.cocodataset.org/")
_TIMEOUT_SECONDS = 20


def is_url(text: str) -> bool:
    return text.lower().startswith(("http://", "https://")) and len(text.split()) == 1


def file_name(url: str) -> str:
    """The last part of a URL's path."""
    return url.partition("#")[0].partition("?")[0].rpartition("/")[2]


def fetch(url: str, path: Path) -> None:
    """Save `url` as `path`, which the caller discards if this raises. Official files may come from a mirror."""
    with writing(path), path.open("wb") as file, closing(_download(url)) as blocks:
        file.writelines(blocks)


def _download(url: str) -> Generator[bytes, None, None]:
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import HTTPRedirectHandler, Request, build_opener

    class Redirects(HTTPRedirectHandler):
        def http_error_308(self, request: Request, body: Any, code: int, *rest: Any) -> Any:
            """Python 3.10 does not know this permanent form of 307."""
            return self.http_error_307(request, body, 307, *rest)

    mirror = os.environ.get(MIRROR_VARIABLE)
    if mirror and url.partition("://")[2].startswith(_OFFICIAL_PLACES):
        url = f"{mirror.rstrip('/')}/{file_name(url)}"
    shown = url.partition("?")[0]  # a query may hold a private key
    notice(f"Downloading {shown}")
    try:
        parts = urlsplit(url)
        request = Request(parts._replace(path=quote(parts.path, "/%+=,:@")).geturl(), None, {"User-Agent": "yolo-eval"})
        with build_opener(Redirects).open(request, timeout=_TIMEOUT_SECONDS) as response:
            expected, received = int(response.headers.get("Content-Length", 0)), 0
            with progress(expected or None, file_name(url), "B", unit_scale=True) as bar:
                while block := response.read1(MIB):
                    received += len(block)
                    yield block
                    bar.update(len(block))
    except HTTPError as error:
        raise InputError(f"cannot download {shown}: the server answered {error.code} {error.reason}") from None
    except (OSError, HTTPException, ValueError) as error:
        raise InputError(
            f"cannot download {shown}: {getattr(error, 'reason', error)}. Is this machine offline? "
            f"The bundled demo needs no download:\n  {DEMO_COMMAND}"
        ) from None
    if received < expected:
        raise InputError(f"cannot download {shown}: it stopped after {received} of {expected} bytes. Try again")
