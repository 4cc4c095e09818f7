"""The model says how to feed it, and flags fill the gaps."""

import cv2
import numpy as np
import pytest
from converted_support import Edit, all_rows, assert_same_rows, open_model
from onnx import TensorProto, helper
from support import model_options

from yolo_eval.backends.feeding import Feeder, ImageInput
from yolo_eval.backends.metadata import Metadata, parse_metadata
from yolo_eval.backends.protocol import Fit
from yolo_eval.backends.runtimes.protocol import TensorSpec
from yolo_eval.core.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 16, 24, 3), np.uint8)
NCHW, NHWC = (None, 3, None, None), (None, None, None, 3)


def feeder(shape=NHWC, dtype=np.float32, quantisation=(), kind="detect", tflite=False, **metadata):
    return Feeder(ImageInput.of(TensorSpec("x", shape, dtype, *quantisation)), Metadata(**metadata), kind, tflite)


def test_a_fixed_batch_and_canvas_come_from_the_model(exports, images, torch_rows):
    backend = open_model(exports / "detect.onnx")
    assert (backend.images_per_call, backend.info.input_size, backend.info.stride) == (2, (192, 320), 32)
    assert backend.info.names[:2] == ["person", "bicycle"]
    rows = np.concatenate([all_rows(backend, images[:2]), all_rows(backend, images[2:])])
    assert_same_rows(rows, torch_rows, 320)


def test_dynamic_axes_take_any_canvas(exports, images, torch_rows):
    backend = open_model(exports / "dynamic.onnx", imgsz=100)
    assert backend.info.input_size is None
    assert_same_rows(all_rows(backend, images), torch_rows, 320)


def test_an_input_of_plain_bytes_gets_plain_pixels(exports, images, torch_rows, tmp_path):
    edit = Edit(exports / "dynamic.onnx")

    def normalise(pixels):
        planes = edit.node("Transpose", edit.node("Cast", pixels, to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
        return edit.node("Div", planes, np.float32(255))

    path = edit.take_input(NHWC, TensorProto.UINT8, normalise).save(tmp_path / "bytes.onnx")
    assert_same_rows(all_rows(open_model(path), images), torch_rows, 320)


@pytest.mark.parametrize(("dtype", "zero_point"), [(np.int8, -128), (np.uint8, 0)])
def test_an_onnx_files_quantised_input_says_its_scale(exports, images, torch_rows, tmp_path, dtype, zero_point):
    edit = Edit(exports / "dynamic.onnx")

    def dequantise(pixels):
        planes = edit.node("Transpose", pixels, perm=[0, 3, 1, 2])
        return edit.node("DequantizeLinear", planes, np.float32(1 / 255), dtype(zero_point))

    edit.take_input(NHWC, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), dequantise)
    backend = open_model(edit.save(tmp_path / "m.onnx"))
    assert backend.info.precision == "int8"
    assert_same_rows(all_rows(backend, images), torch_rows, 320)


def test_a_classifiers_quantised_input_holds_normalised_pixels(exports, images, tmp_path):
    edit, step = Edit(exports / "classify.onnx"), np.float32(0.0187)
    edit.take_input(
        (1, 3, 224, 224), TensorProto.UINT8, lambda pixels: edit.node("DequantizeLinear", pixels, step, np.uint8(114))
    )
    image = cv2.resize(images[0], (224, 224))[None]
    fed = open_model(edit.save(tmp_path / "m.onnx")).prepare(image).batch
    expected = open_model(exports / "classify.onnx").prepare(image).batch
    np.testing.assert_allclose((fed - 114.0) * step, expected, atol=0.51 * step)


def test_an_input_that_leaves_even_its_channels_open(exports, images, torch_rows, tmp_path):
    edit = Edit(exports / "dynamic.onnx").take_input((None,) * 4, TensorProto.FLOAT, lambda pixels: pixels)
    assert_same_rows(all_rows(open_model(edit.save(tmp_path / "m.onnx")), images), torch_rows, 320)


@pytest.mark.parametrize("said_by", ["metadata", "flags"])
def test_mean_scale_and_channel_order(exports, images, torch_rows, tmp_path, said_by):
    said = {"mean": [104.0, 117.0, 123.0], "scale": [0.5, 0.25, 2.0], "pixel_format": "bgr"}
    mean, scale = (np.array(said[key], np.float32).reshape(3, 1, 1) for key in ("mean", "scale"))
    edit = Edit(exports / "dynamic.onnx")

    def undo(pixels):
        bgr = edit.node("Add", edit.node("Div", pixels, scale), mean)
        return edit.node("Div", edit.node("Gather", bgr, [2, 1, 0], axis=1), np.float32(255))

    metadata, flags = (said, {}) if said_by == "metadata" else ({}, said)
    path = edit.take_input(NCHW, TensorProto.FLOAT, undo).save(tmp_path / "m.onnx", **metadata)
    assert_same_rows(all_rows(open_model(path, **flags), images), torch_rows, 320)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("given", [np.uint8, np.float32])
@pytest.mark.parametrize("shape", [NCHW, NHWC])
def test_floats_are_yolov5s_to_the_bit(shape, given, dtype):
    expected = (PIXELS.astype(np.float32) / 255).astype(dtype)
    fed = feeder(shape, dtype)(PIXELS.astype(given))
    assert fed.dtype == dtype
    np.testing.assert_array_equal(fed, expected.transpose(0, 3, 1, 2) if shape == NCHW else expected)


@pytest.mark.parametrize("scale", [(1,), (1 / 255,), (0.0171, 1 / 127.5, -0.3)])
def test_every_level_is_scaled_alike_in_either_order_of_axes(scale):
    levels = np.arange(256, dtype=np.uint8).repeat(3).reshape(1, 16, 16, 3)
    planes = feeder(NCHW, scale=scale)(levels)
    np.testing.assert_array_equal(planes.transpose(0, 2, 3, 1), feeder(NHWC, scale=scale)(levels))
    np.testing.assert_allclose(planes[0, :, -1, -1], np.broadcast_to(scale, 3) * 255, rtol=1e-6)


def test_quantised_input_is_rounded_except_where_yolov5_truncates():
    step = float(np.float32(1 / 255))
    np.testing.assert_array_equal(feeder(NHWC, np.int8, (step, -128))(PIXELS), PIXELS.astype(int) - 128)
    np.testing.assert_array_equal(feeder(NHWC, np.uint8, (step, 0))(PIXELS), PIXELS)
    np.testing.assert_array_equal(feeder(NHWC, np.uint8, (step, 0), tflite=True, scale=(1 / 255,))(PIXELS), PIXELS)
    truncated = feeder(NHWC, np.uint8, (step, 0), tflite=True)(np.array([[[[6, 7, 255]]]], np.uint8))
    assert truncated.ravel().tolist() == [6, 6, 254]


def test_ultralytics_truncates_a_signed_input_too():
    pixels, quantisation = np.array([[[[6, 200, 255]]]], np.uint8), (float(np.float32(1 / 255)), -128)
    assert feeder(NHWC, np.int8, quantisation, tflite=True)(pixels).ravel().tolist() == [-122, 72, 127]
    assert feeder(NHWC, np.int8, quantisation, tflite=True, protocol="ultralytics")(pixels).ravel().tolist()[2] == 126


@pytest.mark.parametrize("shape", [(None, 1, None, None), (None, None, None, 1)])
def test_one_channel_is_grey(shape):
    grey = np.stack([cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in PIXELS])
    np.testing.assert_array_equal(feeder(shape)(PIXELS).squeeze(), grey.astype(np.float32) / 255)


def test_a_classifier_gets_yolov5s_preprocessing(exports):
    expected = (PIXELS / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(feeder(kind="classify")(PIXELS), expected, atol=1e-6)
    np.testing.assert_allclose(feeder(kind="classify", pixel_format="bgr")(PIXELS), expected[..., ::-1], atol=1e-6)
    info = open_model(exports / "classify.onnx").info
    assert (info.kind, info.class_count, info.input_size, info.fit) == ("classify", 4, (224, 224), Fit("crop"))


def test_the_resize_rule(exports, tmp_path):
    said = {"crop_fraction": 0.875, "interpolation": "pil-bicubic"}
    path = Edit(exports / "classify.onnx").save(tmp_path / "m.onnx", **said)
    assert open_model(path).info.fit == Fit("crop", **said)
    assert open_model(path, resize="stretch", interpolation="linear").info.fit == Fit("stretch", 0.875)
    with pytest.raises(InputError, match="--resize crop would cut labelled objects off"):
        open_model(exports / "detect.onnx", resize="crop")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shape": (1, 4, 64, 64)}, r"shape \(1, 4, 64, 64\), but a batch of images is"),
        ({"shape": (1, 784)}, "but a batch of images is"),
        ({"dtype": np.uint8, "quantisation": (1.0, 0)}, "holds 0 to 255, .* pass the --mean and --scale"),
        ({"dtype": np.uint8, "quantisation": (1 / 255, 0), "kind": "classify"}, "holds 0 to 1, "),
        ({"dtype": np.int8}, "holds -128 to 127"),
        ({"mean": (128.0,)}, "a mean needs --scale too"),
        ({"scale": (1.0, 2.0)}, "--scale takes one number, or one for each of 3 channels"),
        ({"scale": (0.0,)}, "--scale must not be 0"),
        ({"pixel_format": "gray"}, "--pixel-format gray does not fit 3 input channels"),
    ],
)
def test_feeding_that_cannot_be_right_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        feeder(**arguments)


@pytest.mark.parametrize(
    "names", ["{0: 'cat', 1: '狗'}", '{"1": "狗", "0": "cat"}', "['cat', '狗']", {0: "cat", 1: "狗"}, ("cat", "狗")]
)
def test_names_in_every_exporters_spelling(names):
    assert parse_metadata({"names": names, "stride": "[8.0, 16.0, 32.0]"}) == Metadata(names=["cat", "狗"], stride=32)


def test_numbers_as_people_type_them():
    assert parse_metadata({"mean": "1,2, 3", "scale": "1/255"}) == Metadata(mean=(1, 2, 3), scale=(1 / 255,))


def test_metadata_survives_being_written():
    metadata = Metadata(
        task="segment", names=["it's", "狗"], stride=64, anchors=(1.5, 2.0), scale=(1 / 255,), resize="stretch"
    )
    assert parse_metadata(metadata.as_text()) == metadata


def test_another_tools_keys_are_passed_over():
    stored = {"task": "image-classification", "head": "Detect", "license": "MIT"}
    assert parse_metadata(stored) == Metadata(task="image-classification")


def test_metadata_is_never_evaluated(tmp_path):
    witness = tmp_path / "ran"
    with pytest.raises(InputError, match="`names` must be a list of names"):
        parse_metadata({"names": f"[open({str(witness)!r}, 'w').name]"})
    assert not witness.exists()


@pytest.mark.parametrize(
    "stored",
    [
        {"names": "{0: 'a', 2: 'b'}"},
        {"names": "[" * 100_000},
        {"stride": "0"},
        {"stride": "nan"},
        {"anchors": "1, 2, 3"},
        {"mean": "imagenet"},
        {"scale": "1/0"},
        {"pixel_format": "yuv"},
        {"crop_fraction": "87.5"},
    ],
)
def test_bad_metadata_names_its_key(stored):
    with pytest.raises(InputError, match=f"metadata `{next(iter(stored))}` must be"):
        parse_metadata(stored)


def test_a_flag_overrides_metadata_aloud(capsys):
    settings = model_options(pixel_format="bgr", mean=[1], resize="stretch")
    metadata = parse_metadata({"pixel_format": "rgb", "mean": "unreadable", "resize": "stretch"}, settings)
    assert metadata == Metadata(pixel_format="bgr", mean=(1.0,), resize="stretch")
    assert capsys.readouterr().err == "WARNING: --pixel-format overrides the model's own pixel_format, rgb\n"
