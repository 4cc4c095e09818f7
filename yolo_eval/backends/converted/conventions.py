"""Supplies the metadata that DETR and TFLite SSD exports do not store, from their exporters' conventions."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from yolo_eval.backends.metadata import MAX_METADATA_BYTES, zipped_files
from yolo_eval.backends.runtimes.onnx_file import mentions
from yolo_eval.backends.runtimes.protocol import TensorSpec
from yolo_eval.core.errors import InputError
from yolo_eval.core.text import decode_text

_PILLOW_FILTERS = {2: "pil-bilinear", 3: "pil-bicubic"}


def implied_metadata(path: Path, image: TensorSpec, outputs: Sequence[TensorSpec], scaled: bool) -> dict[str, Any]:
    """`scaled` says whether the flags or the file's own metadata give a normalisation."""
    if is_detr(outputs):
        return {"box_format": "cxcywh", **_hugging_face(path)}
    if path.suffix.lower() == ".tflite" and len(outputs) == 4 and mentions(path, b"TFLite_Detection_PostProcess"):
        return _detection_post_process(path, image, scaled)
    return {}


def is_detr(outputs: Sequence[TensorSpec]) -> bool:
    return {output.name for output in outputs} in ({"logits", "pred_boxes"}, {"pred_logits", "pred_boxes"})


def _detection_post_process(path: Path, image: TensorSpec, scaled: bool) -> dict[str, Any]:
    """TensorFlow's SSD models are stretched to their input, which holds plain pixels if it has 8 bits."""
    implied: dict[str, Any] = {"box_format": "yxyx", "end2end": True, "resize": "stretch", "names": _label_map(path)}
    if scaled:
        return implied
    if np.dtype(image.dtype).kind == "f":
        raise InputError(
            "a TFLite detector with a float input needs its normalisation; for most SSD and EfficientDet models, pass "
            "--mean 127.5 --scale 1/127.5"
        )
    return implied | {"mean": image.zero_point - np.iinfo(image.dtype).min, "scale": image.scale or 1}


def _label_map(path: Path) -> list[str] | None:
    """TFLite's metadata tools append a zip that holds a name on each line."""
    texts = list(zipped_files(path, (".txt",)))
    return decode_text(texts[0]).strip().splitlines() if len(texts) == 1 else None


def _hugging_face(model: Path) -> dict[str, Any]:
    """The classes and the preprocessing in the files that a Hugging Face export keeps beside the model."""
    folders = [model.parent, *([model.absolute().parent.parent] if model.absolute().parent.name == "onnx" else [])]
    config, processor = (_json_in(folders, name) for name in ("config.json", "preprocessor_config.json"))
    implied = {"names": config.get("id2label")}
    if not processor:
        return implied
    try:
        rescale = float(processor.get("rescale_factor", 1 / 255)) if processor.get("do_rescale", True) else 1
        mean, deviation = (
            (processor["image_mean"], processor["image_std"]) if processor.get("do_normalize", True) else (0, 1)
        )
        size = processor.get("size", {})
        if not isinstance(size, Mapping):  # older releases give two numbers
            size = {"shortest_edge": size, "longest_edge": processor.get("max_size")}
        if size.get("height") != size.get("width"):
            raise ValueError("only a square size is supported")
        return implied | {
            "mean": (np.array(mean, float) / rescale).tolist(),
            "scale": [rescale / each for each in np.ravel(deviation).tolist()],
            "resize": "letterbox" if "max_height" in size else "stretch",
            "interpolation": _PILLOW_FILTERS.get(processor.get("resample", 2)),
            "imgsz": size.get("shortest_edge") or size.get("height") or size.get("max_height"),
            "longest_side": size.get("longest_edge"),
        }
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        raise InputError(f"the preprocessor_config.json beside it cannot be understood: {error!r}") from None


def _json_in(folders: Sequence[Path], name: str) -> Mapping[str, Any]:
    path = next(filter(Path.is_file, (folder / name for folder in folders)), None)
    if path is None:
        return {}
    try:
        with path.open("rb") as file:
            return dict(json.loads(file.read(MAX_METADATA_BYTES)))
    except (OSError, ValueError, TypeError, RecursionError):
        raise InputError(f"{path} must be a JSON object of at most {MAX_METADATA_BYTES >> 20} MB") from None
