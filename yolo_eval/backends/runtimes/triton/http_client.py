"""Triton's HTTP protocol with its binary tensors, which needs only the standard library."""

import http.client
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from yolo_eval.backends.runtimes.triton import client
from yolo_eval.backends.runtimes.triton.client import DTYPES, Client, Rejected, Unreachable

JSON_LENGTH = "Inference-Header-Content-Length"
NOT_TRITON = "what answers there is not Triton's HTTP port; gRPC's port takes grpc://"
UNAVAILABLE = (502, 503, 504)


class HttpClient(Client):
    def __init__(self, host: str, port: int | None) -> None:
        self._host, self._port = host, port or http.client.HTTP_PORT
        self._idle: list[http.client.HTTPConnection] = []

    def server(self) -> Mapping[str, Any]:
        description = self._request("/v2", client.DESCRIBE_SECONDS)[0]
        if not (isinstance(description, dict) and "version" in description):
            raise Rejected(NOT_TRITON)
        return description

    def ready_models(self) -> Sequence[Mapping[str, Any]]:
        return self._request("/v2/repository/index", client.DESCRIBE_SECONDS, b'{"ready": true}')[0]

    def tensors(self, model: str, version: str) -> Mapping[str, Any]:
        return self._request(_route(model, version), client.DESCRIBE_SECONDS)[0]

    def config(self, model: str, version: str) -> Mapping[str, Any]:
        return self._request(f"{_route(model, version)}/config", client.DESCRIBE_SECONDS)[0]

    def infer(
        self, model: str, version: str, tensor: Mapping[str, Any], batch: NDArray[Any]
    ) -> Mapping[str, NDArray[Any]]:
        image = {**tensor, "parameters": {"binary_data_size": batch.nbytes}}
        request = json.dumps({"inputs": [image], "parameters": {"binary_data_output": True}}).encode()
        answer, binary = self._request(f"{_route(model, version)}/infer", client.INFER_SECONDS, request, batch)
        outputs, start = {}, 0
        for output in answer["outputs"]:
            dtype = DTYPES[output["datatype"]]
            if "data" in output:  # a server without the binary extension
                values = np.array(output["data"], dtype)
            else:
                size = output.get("parameters", {}).get("binary_data_size", 0)
                values, start = np.frombuffer(binary[start : start + size], dtype), start + size
            outputs[output["name"]] = values.reshape(output["shape"])
        return outputs

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _request(
        self, route: str, seconds: float, text: bytes = b"", batch: NDArray[Any] | None = None
    ) -> tuple[Any, memoryview]:
        """Return the answer's JSON, and the bytes after it."""
        try:
            with suppress(IndexError, ConnectionError):  # no connection is idle, or the server has closed it
                return self._ask(self._idle.pop(), route, seconds, text, batch)
            connection = http.client.HTTPConnection(self._host, self._port, timeout=client.DESCRIBE_SECONDS)
            connection.connect()
            return self._ask(connection, route, seconds, text, batch)
        except TimeoutError:
            raise Unreachable("it did not answer in time") from None
        except (OSError, http.client.IncompleteRead) as error:
            raise Unreachable(getattr(error, "strerror", None) or "it closed the connection") from None
        except (http.client.HTTPException, ValueError):
            raise Rejected(NOT_TRITON) from None

    def _ask(
        self, connection: Any, route: str, seconds: float, text: bytes, batch: NDArray[Any] | None
    ) -> tuple[Any, memoryview]:
        parts = [text] if batch is None else [text, batch.ravel().view(np.uint8).data]
        headers = {"Content-Length": sum(map(len, parts))} | ({} if batch is None else {JSON_LENGTH: len(text)})
        try:
            connection.sock.settimeout(seconds)
            connection.request("POST" if text else "GET", route, parts if text else None, headers)
            response = connection.getresponse()
            # The tensors are read separately from the JSON, so that they start on an aligned address.
            length = response.getheader(JSON_LENGTH)
            answer, binary = response.read(length and int(length)), response.read()
        except BaseException:
            connection.close()
            raise
        if connection.sock:
            self._idle.append(connection)
        if response.status != http.client.OK:
            raise (Unreachable if response.status in UNAVAILABLE else Rejected)(_reason(response.status, answer))
        return json.loads(answer), memoryview(binary)


def _route(model: str, version: str) -> str:
    return f"/v2/models/{quote(model, safe='')}" + (f"/versions/{version}" if version else "")


def _reason(status: int, answer: bytes) -> str:
    with suppress(ValueError, KeyError, TypeError):
        return str(json.loads(answer)["error"])
    return f"HTTP status {status}" + ("" if status in UNAVAILABLE else f"; {NOT_TRITON}")
