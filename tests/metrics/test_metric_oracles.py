"""The library against scikit-learn, scikit-image and MMEval."""

import numpy as np
import pytest
from metric_cases import array_cases, rotated, scenes
from pytest import approx

from yolo_eval import metrics as m

pytestmark = pytest.mark.heavy
CASES = array_cases(200)


def computed(name):
    return CASES[name].fed(list(range(200)), 64).compute()


def test_top_k_accuracy():
    from sklearn.metrics import top_k_accuracy_score

    rng = np.random.default_rng(0)
    scores, labels = rng.random((500, 12)), rng.integers(0, 12, 500)
    expected = {f"top{k}": top_k_accuracy_score(labels, scores, k=k) for k in (1, 3, 5)}
    assert m.Accuracy((1, 3, 5))(scores, labels) == approx(expected, abs=1e-12)
    assert m.Accuracy()(scores, labels)["top1"] == approx(expected["top1"], abs=1e-12)


@pytest.mark.parametrize("count", [4, 200])  # with 4, some classes never occur
@pytest.mark.parametrize("average", ["macro", "micro", "weighted"])
def test_precision_recall_f1(average, count):
    from sklearn.metrics import precision_recall_fscore_support

    for name, kind, decide in [
        ("f1", m.PrecisionRecallF1, lambda scores: scores.argmax(axis=1)),
        ("multi-label f1", m.MultiLabelPrecisionRecallF1, lambda scores: scores >= 0.5),
    ]:
        scores, labels = CASES[name].predictions[:count], CASES[name].labels[:count]
        expected = precision_recall_fscore_support(labels, decide(scores), average=average, zero_division=0)[:3]
        assert tuple(kind(average=average)(scores, labels).values()) == approx(expected, abs=1e-12)


def test_class_confusion_and_average_precision():
    from sklearn.metrics import average_precision_score, confusion_matrix

    single, multi = CASES["class ap"], CASES["multi-label ap"]
    expected = confusion_matrix(single.labels, single.predictions.argmax(axis=1)).T
    np.testing.assert_equal(computed("class confusion")["matrix"], expected)
    assert computed("class ap")["map"] == approx(average_precision_score(single.labels, single.predictions), abs=1e-12)
    assert computed("multi-label ap")["map"] == approx(
        average_precision_score(multi.labels, multi.predictions), abs=1e-12
    )


def test_semantic_segmentation():
    from sklearn import metrics as sk

    kept = CASES["iou"].labels != 255
    pair = CASES["iou"].labels[kept], CASES["iou"].predictions.argmax(axis=1)[kept]
    expected = {
        "miou": sk.jaccard_score(*pair, average="macro"),
        "dice": sk.f1_score(*pair, average="macro"),
        "mean_accuracy": sk.balanced_accuracy_score(*pair),
        "pixel_accuracy": sk.accuracy_score(*pair),
        "kappa": sk.cohen_kappa_score(*pair),
    }
    assert computed("iou") == approx(expected, abs=1e-12)
    assert m.MeanIoU(4)(*pair[::-1]) == approx(expected, abs=1e-12)  # as a point cloud


@pytest.mark.parametrize(("dtype", "data_range", "tolerance"), [(np.uint8, 255, 1e-10), (np.float32, 1, 2e-6)])
def test_image_quality(dtype, data_range, tolerance):
    from skimage import data
    from skimage import metrics as sk

    photo = data.astronaut()[:200, :301] * (data_range / 255)
    labels = np.stack([photo, photo[::-1]]).astype(dtype)
    noise = np.random.default_rng(0).normal(0, 0.05 * data_range, labels.shape)
    predictions = (labels + noise * [[[[1]]], [[[2]]]]).clip(0, data_range).astype(dtype)

    pairs = list(
        zip(labels.astype(float), predictions.astype(float), strict=True)
    )  # spare the oracle float32's rounding

    def mean(function, **options):
        return approx(np.mean([function(*pair, **options) for pair in pairs]), rel=tolerance)

    colour = {"data_range": data_range, "channel_axis": -1}
    wang = {"gaussian_weights": True, "use_sample_covariance": False}
    assert m.MSE()(predictions, labels)["mse"] == mean(sk.mean_squared_error)
    assert m.MAE()(predictions, labels)["mae"] == mean(lambda a, b: np.abs(a - b).mean())
    assert m.PSNR(data_range)(predictions, labels)["psnr"] == mean(sk.peak_signal_noise_ratio, data_range=data_range)
    assert m.SSIM(data_range)(predictions, labels)["ssim"] == mean(sk.structural_similarity, **colour)
    assert m.SSIM(data_range, window="gaussian")(predictions, labels)["ssim"] == mean(
        sk.structural_similarity, **colour, **wang
    )


@pytest.mark.parametrize("name", ["pck", "pckh", "auc", "nme", "nme between", "epe"])
def test_keypoints(name):
    import mmeval

    face = {"dataset_name": "face", "keypoint_id2name": {0: "left eye", 1: "right eye"}}
    oracle = {
        "pck": mmeval.PCKAccuracy(0.2, "bbox"),
        "pckh": mmeval.PCKAccuracy(0.5, "head"),
        "auc": mmeval.KeypointAUC(),
        "nme": mmeval.KeypointNME("use_norm_item", "size"),
        "nme between": mmeval.KeypointNME("keypoint_distance", keypoint_indices=[0, 1], dataset_meta=face),
        "epe": mmeval.KeypointEndPointError(),
    }[name]
    case = CASES["pck"]
    size = case.extras["scale"][:, None]
    truth = {"coords": case.labels, "mask": case.extras["valid"], "size": size}
    truth["bbox_size"] = truth["head_size"] = np.hstack([size, size])
    assert list(computed(name).values()) == approx(
        list(oracle([{"coords": case.predictions}], [truth]).values()), rel=1e-6
    )


def test_optical_flow():
    import mmeval

    case = CASES["flow"]
    expected = mmeval.EndPointError()(case.predictions, case.labels, case.extras["valid"])["EPE"]
    assert computed("flow")["epe"] == approx(expected.item(), rel=1e-6)


def for_mmeval(found, truth):
    predictions = [{"bboxes": image["boxes"], "scores": image["scores"], "labels": image["classes"]} for image in found]
    labels = [
        {
            f"{key}{suffix}": image[name][image["difficult"] == difficult]
            for key, name in (("bboxes", "boxes"), ("labels", "classes"))
            for suffix, difficult in (("", False), ("_ignore", True))
        }
        for image in truth
    ]
    return predictions, labels


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("interpolation", "mode"), [("area", "area"), ("11-point", "11points")])
def test_voc_and_rotated_ap(interpolation, mode, seed):
    import mmeval

    found, truth = scenes(seed, 40)
    ious = [0.5, 0.75]
    shared = {"iou_thrs": ious, "num_classes": 3, "eval_mode": mode, "nproc": 1}
    for inclusive in (False, True):
        expected = mmeval.VOCMeanAP(use_legacy_coordinate=inclusive, **shared)(*for_mmeval(found, truth))
        figures = m.VocAP(ious, interpolation=interpolation, inclusive_pixels=inclusive)(found, truth)
        assert list(figures.values()) == approx(list(expected.values()), abs=1e-6)
    found, truth = rotated(found), rotated(truth)
    expected = mmeval.DOTAMeanAP(**shared)(*for_mmeval(found, truth))
    figures = m.RotatedAP(ious, interpolation=interpolation)(found, truth)
    assert list(figures.values()) == approx(list(expected.values()), abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_proposal_recall(seed):
    import mmeval

    found, truth = scenes(seed, 60)
    oracle = mmeval.ProposalRecall(proposal_nums=(1, 5, 100), nproc=1, print_results=False)
    expected = oracle(for_mmeval(found, truth)[0], [{"bboxes": image["boxes"]} for image in truth])
    assert list(m.ProposalRecall((1, 5, 100))(found, truth).values()) == approx(list(expected.values()), abs=1e-12)
