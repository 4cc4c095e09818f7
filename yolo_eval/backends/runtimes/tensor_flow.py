"""SavedModels and frozen graphs on TensorFlow. A graph is a program, which can write files, so it needs trust."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from yolo_eval.backends.options import ModelOptions
from yolo_eval.backends.runtimes.file_formats import SAVED_MODEL, format_of
from yolo_eval.backends.runtimes.options import only_input, require_cpu, require_precision, require_trust
from yolo_eval.backends.runtimes.protocol import CpuRuntime, TensorSpec
from yolo_eval.backends.runtimes.registry import importing
from yolo_eval.core.errors import InputError

SIGNATURE = "serving_default"
NO_OUTPUTS = ("Const", "NoOp", "Placeholder", "PlaceholderWithDefault", "Assert")  # even if nothing consumes them


class TensorFlow(CpuRuntime):
    """A session, unlike eager execution, has its own threads and leaves the caller's TensorFlow as it is."""

    engine = "tensorflow"
    honoured_settings = ("trust_code",)

    def __init__(self, source: Path, settings: ModelOptions, threads: int) -> None:
        require_trust(settings, source, "a TensorFlow graph")
        require_cpu(settings, self.engine)
        require_precision(settings, self.engine, self.precision)
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # errors also arrive as exceptions
        os.environ.setdefault("TF_OVERRIDE_GLOBAL_THREADPOOL", "1")  # or the first session's threads serve them all
        with importing(self.engine):
            import tensorflow as tf

        config = tf.compat.v1.ConfigProto(
            intra_op_parallelism_threads=threads, inter_op_parallelism_threads=-1, device_count={"GPU": 0}
        )
        self._session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        with self._session.graph.as_default():
            load = _load_saved_model if SAVED_MODEL.recognises(source) else _load_frozen_graph
            inputs, outputs = load(tf, self._session, source)
        self.input, self.outputs = _spec(only_input(inputs)), [_spec(output) for output in outputs]
        self.metadata = format_of(source).metadata(source)
        self.versions = {"tensorflow": tf.__version__}
        self._call = self._session.make_callable(outputs, feed_list=inputs)

    def run(self, batch: NDArray[Any]) -> Sequence[NDArray[Any]]:
        return self._call(batch)

    def close(self) -> None:
        self._session.close()


def _load_saved_model(tf: Any, session: Any, path: Path) -> tuple[list[Any], list[Any]]:
    """Return the input and output tensors, in the order of their names in the signature."""
    logger = tf.get_logger()
    level = logger.level
    logger.setLevel("ERROR")  # it recommends eager execution
    try:
        signatures = tf.compat.v1.saved_model.load(session, ["serve"], str(path.parent)).signature_def
    finally:
        logger.setLevel(level)
    names = [SIGNATURE] if SIGNATURE in signatures else [name for name in signatures if not name.startswith("__")]
    if len(names) != 1:
        raise InputError(f"{path} has {len(names)} signatures, and none is {SIGNATURE}; export it with that one")
    signature = signatures[names[0]]
    inputs, outputs = (
        [session.graph.get_tensor_by_name(tensors[key].name) for key in sorted(tensors)]
        for tensors in (signature.inputs, signature.outputs)
    )
    return inputs, outputs


def _load_frozen_graph(tf: Any, session: Any, path: Path) -> tuple[list[Any], list[Any]]:
    """Return the placeholders that are used, and the tensors that nothing consumes in the order of their names."""
    tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
    operations = sorted(session.graph.get_operations(), key=lambda operation: operation.name)
    awaited = {before for operation in operations for before in operation.control_inputs}
    used = {operation for operation in operations if any(tensor.consumers() for tensor in operation.outputs)}
    inputs = [operation.outputs[0] for operation in operations if operation.type == "Placeholder" and operation in used]
    last = [each for each in operations if each not in used and each not in awaited and each.type not in NO_OUTPUTS]
    return inputs, [tensor for operation in last for tensor in operation.outputs]


def _spec(tensor: Any) -> TensorSpec:
    return TensorSpec(tensor.name, tuple(tensor.shape) if tensor.shape.rank else (), tensor.dtype.as_numpy_dtype)
