"""A model that a Triton server runs, named as `http://HOST:PORT[/MODEL[/VERSION]]` or `grpc://...`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from numpy.typing import NDArray

from yolo_eval.backends.options import ModelOptions
from yolo_eval.backends.runtimes.options import only_input, require_cpu, require_precision
from yolo_eval.backends.runtimes.protocol import Runtime, Target, TensorSpec
from yolo_eval.backends.runtimes.triton.client import DTYPES, Client, Rejected, Unreachable
from yolo_eval.core.errors import InputError, RunError

REQUESTS_IN_FLIGHT = 4  # so that the server computes while others are sent, received and scored
MOST_IMAGES_PER_REQUEST = 8  # at 640 pixels, that is 40 MB out and 70 MB back
# A model's name and version, alone or as they stand in the protocol's own routes.
_MODEL = re.compile(r"(?:/v2/models)?(?:/(?P<name>[^/]+)(?:(?:/versions)?/(?P<version>\d+))?(?:/infer)?)?/?")


class Triton(Runtime):
    engine = "triton"
    honoured_settings = ()
    shareable = True
    device = "server"
    precision = "unknown"

    def __init__(self, source: Path, settings: ModelOptions, threads: int) -> None:
        self._address = str(source)
        require_cpu(settings, self.engine, "; the server decides where the model runs")
        require_precision(settings, self.engine, "the precision that the server chooses")
        self._client, self._model, self._version = _connect(self._address)
        self.calls_at_once = 1 if settings.timed else REQUESTS_IN_FLIGHT
        try:
            self._describe()
        except (Unreachable, Rejected, InputError) as error:
            self.close()
            cannot = "cannot reach a Triton server at " if isinstance(error, Unreachable) else ""
            raise InputError(f"{cannot}{self._address}: {error}") from None

    def _describe(self) -> None:
        self.versions = {"triton": str(self._client.server().get("version"))}
        self._model = self._model or self._only_model()
        tensors = self._client.tensors(self._model, self._version)
        self._tensor = only_input(tensors.get("inputs", []))
        self.input, self.outputs = _spec(self._tensor), [_spec(output) for output in tensors.get("outputs", [])]
        # Without the server's batching, a dynamic first axis has a limit that nothing states.
        batched = int(self._client.config(self._model, self._version).get("max_batch_size", 0))
        self.max_batch = min(batched or 1, MOST_IMAGES_PER_REQUEST)

    def _only_model(self) -> str:
        example = f"{self._address}/MODEL"
        try:
            names = sorted({model["name"] for model in self._client.ready_models()})
        except (Rejected, Unreachable) as error:  # gRPC calls a restricted route unavailable
            raise InputError(f"the server does not list its models ({error}); name one, as in {example}") from None
        if len(names) != 1:
            listed = f"{len(names)} models ({', '.join(names[:10])})" if names else "no model that is ready"
            raise InputError(f"the server lists {listed}; name one, as in {example}")
        return names[0]

    def run(self, batch: NDArray[Any]) -> Sequence[NDArray[Any]]:
        tensor = {"name": self.input.name, "datatype": self._tensor["datatype"], "shape": batch.shape}
        try:
            outputs = self._client.infer(self._model, self._version, tensor, batch)
        except Unreachable as error:
            raise RunError(f"lost the Triton server at {self._address}: {error}") from None
        return [outputs[output.name] for output in self.outputs]

    def close(self) -> None:
        self._client.close()

    @classmethod
    def bench_targets(cls, model: Path, device: str, precisions: Sequence[str]) -> Iterator[Target]:
        yield Target(cls.device, {})


def _connect(address: str) -> tuple[Client, str, str]:
    """Return a client, and the name and version of the model as far as the address gives them."""
    try:
        url = urlsplit(address)
        host, port, model = url.hostname, url.port, _MODEL.fullmatch(url.path)
    except ValueError:
        host = model = None
    if not (host and model) or url.query or url.fragment:
        raise InputError(
            f"{address} is not a Triton address, which is http://HOST:PORT[/MODEL[/VERSION]] or grpc://..."
        )
    name, version = unquote(model["name"] or ""), model["version"] or ""
    if url.scheme == "http":
        from yolo_eval.backends.runtimes.triton.http_client import HttpClient

        return HttpClient(host, port), name, version
    try:
        from yolo_eval.backends.runtimes.triton.grpc_client import GrpcClient
    except ModuleNotFoundError:
        raise InputError('Triton\'s gRPC client is not installed: pip install "tritonclient[grpc]"') from None
    return GrpcClient(host, port), name, version


def _spec(tensor: Mapping[str, Any]) -> TensorSpec:
    if tensor["datatype"] not in DTYPES:
        raise InputError(f"its tensor {tensor['name']} is of type {tensor['datatype']}; serve a model of plain numbers")
    shape = tuple(size if size > 0 else None for size in map(int, tensor.get("shape", ())))
    return TensorSpec(tensor["name"], shape, DTYPES[tensor["datatype"]])
