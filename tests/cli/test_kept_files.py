"""A run replaces only files with its own names, and none that it read."""

import json
import os
import shutil

import pytest
from support import DEMO_DATA, DEMO_WEIGHTS, copy_demo, run_command

import yolo_eval
from yolo_eval.core.errors import OutputError

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses symbolic links")
DEMO = DEMO_DATA.with_suffix("")
ROW = "0 0.5 0.5 0.25 0.25 0.9\n"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def into(folder):
    return ["--project", folder.parent, "--name", folder.name, "--exist-ok"]


def evaluate(data, folder, **options):
    usual = {"imgsz": 64, "plots": False, "exist_ok": True, "project": folder.parent, "name": folder.name}
    return yolo_eval.evaluate(data, DEMO_WEIGHTS, **usual | options)


def dataset(top, images, labels):
    """Two images with labels, and a background image."""
    for folder, kind, suffix, count in ((images, "images", "jpg", 3), (labels, "labels", "txt", 2)):
        for number in range(count if folder else 0):
            (top / folder).mkdir(parents=True, exist_ok=True)
            shutil.copy(DEMO / kind / "val" / f"val_0{number}.{suffix}", top / folder)
    return {"path": str(top), "val": images, "names": ["circle", "square", "triangle", "star", "cross"]}


def beside_capitalised_images(top):
    return dataset(top / "set", "Images", "labels"), top / "set"


def without_labels_yet(top):
    return dataset(top / "set", "IMAGES", None), top / "set"


def labels_beside_images(top):
    return dataset(top / "set", "labels", "labels"), top / "set"


def among_the_images(top):
    return dataset(top / "set", "photos", "photos"), top / "set/photos"


def linked_folder(top):
    data = dataset(top / "set", "images/val", "labels/val")
    (top / "out").mkdir()
    (top / "out/labels").symlink_to(top / "set/labels/val")
    return data, top / "out"


def linked_empty_folder(top):
    data = dataset(top / "set", "images/val", None)
    (top / "out/labels").mkdir(parents=True)
    (top / "set/labels").mkdir()
    (top / "set/labels/val").symlink_to(top / "out/labels")
    return data, top / "out"


def linked_to_the_images(top):
    data = dataset(top / "set", "images/val", None)
    (top / "out").mkdir()
    (top / "out/labels").symlink_to(top / "set/images/val")
    return data, top / "out"


def linked_files(top):
    data = dataset(top / "set", "images", "../out/labels")
    (top / "set/labels").mkdir()
    for file in (top / "out/labels").iterdir():
        (top / "set/labels" / file.name).symlink_to(file)
    return data, top / "out"


LABELLED = [beside_capitalised_images, labels_beside_images, among_the_images, linked_folder, linked_files]
UNLABELLED = [without_labels_yet, linked_empty_folder, linked_to_the_images]


@pytest.mark.parametrize("layout", LABELLED + UNLABELLED)
def test_detections_never_become_the_truth(layout, tmp_path, capsys):
    data, folder = layout(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(OutputError):
        evaluate(data, folder, save_txt=True)
    assert contents(tmp_path) == before
    assert "mAP" not in capsys.readouterr().out, "refused before the model ran"


@pytest.mark.parametrize("layout", LABELLED)
def test_a_training_goes_on_without_touching_the_truth(layout, tmp_path, capsys):
    data, folder = layout(tmp_path)
    before = contents(tmp_path)
    model = yolo_eval.DetectMultiBackend(DEMO_WEIGHTS)
    yolo_eval.run(data, model=model, imgsz=64, save_dir=folder, save_txt=True, plots=False)
    assert contents(tmp_path) == before
    assert "training goes on" in capsys.readouterr().err


def test_pictures_never_join_the_images(tmp_path):
    data = dataset(tmp_path, "images", "labels")
    with pytest.raises(OutputError, match="searched for input"):
        evaluate(data, tmp_path / "images/runs/exp", plots=True, exist_ok=False)
    assert not (tmp_path / "images/runs").exists()
    assert evaluate(data, tmp_path / "runs/exp", plots=True).save_dir == tmp_path / "runs/exp"


def test_a_reused_folder_loses_only_what_a_run_wrote(tmp_path):
    folder = evaluate(DEMO_DATA, tmp_path / "exp", count=4, save_txt=True, plots=True).save_dir
    mine = ["my_curve.png", "val_batch0_notes.jpg", "labels/classes.txt", "labels/mine.txt", "labels/old/val_00.txt"]
    (folder / "labels/old").mkdir()
    for name in mine:
        (folder / name).write_text(ROW)
    evaluate(DEMO_DATA, folder, count=1)  # after this, images.csv no longer says which txt files there are
    evaluate(DEMO_DATA, folder, count=1, save_txt=True)
    left = {path.relative_to(folder).as_posix() for path in contents(folder) if path.suffix not in (".json", ".csv")}
    assert left == {*mine, "labels/val_00.txt"}
    assert all((folder / name).read_text() == ROW for name in mine)


def test_the_txt_files_of_another_dataset_go(tmp_path):
    data = dataset(tmp_path / "set", "images", "labels")
    folder = evaluate(DEMO_DATA, tmp_path / "exp", count=6, save_txt=True).save_dir
    evaluate(data, folder, save_txt=True)
    assert sorted(os.listdir(folder / "labels")) == ["val_00.txt", "val_01.txt", "val_02.txt"]


def test_an_earlier_runs_txt_files_are_not_scored_as_the_last_runs(tmp_path):
    folder = evaluate(DEMO_DATA, tmp_path / "exp", count=2, save_txt=True, save_conf=True).save_dir
    evaluate(DEMO_DATA, folder, count=2, imgsz=96)
    flags = ["score", "--data", DEMO_DATA, "--count", 2, "--no-plots", "--predictions"]
    by_run, by_name = (run_command(*flags, place, cwd=tmp_path) for place in (folder, folder / "labels"))
    assert (by_run.returncode, by_name.returncode) == (2, 0)
    assert "earlier run" in by_run.stderr and "earlier run" in by_name.stderr
    assert "--imgsz 96" not in by_name.stderr


@pytest.mark.parametrize(
    ("predictions", "truth"),
    [
        ("out/results.json", "truth.json"),
        ("found.json", "out/results.json"),
        ("found.json", "out/curves.json"),
        ("found.json", "out/found_predictions.json"),
    ],
)
def test_score_never_replaces_its_inputs(predictions, truth, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "alias").symlink_to(tmp_path / "out")
    box = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [1, 1, 5, 5], "area": 25}
    image = {"id": 1, "file_name": "a.jpg", "width": 9, "height": 9}
    annotations = {"images": [image], "categories": [{"id": 1, "name": "cat"}], "annotations": [box]}
    (tmp_path / truth).write_text(json.dumps(annotations))
    (tmp_path / predictions).write_text(json.dumps([box | {"score": 0.9}]))
    before = contents(tmp_path)
    flags = ["--predictions", predictions, "--annotations", truth, "--save-json", *into(tmp_path / "alias")]
    done = run_command("score", *flags, cwd=tmp_path)
    assert (done.returncode, done.stdout, "would replace" in done.stderr) == (2, "", True)
    assert contents(tmp_path) == before


def test_score_may_be_repeated_beside_its_predictions(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/found.json").write_text("[]")
    flags = ["score", "--predictions", "out/found.json", "--data", DEMO_DATA, "--no-plots", *into(tmp_path / "out")]
    assert [run_command(*flags, cwd=tmp_path).returncode for _ in range(2)] == [0, 0]


def test_a_study_never_replaces_the_archive_that_it_reads(tmp_path):
    copy_demo(tmp_path / "set")
    shutil.make_archive(tmp_path / "study", "zip", tmp_path / "set")
    before = contents(tmp_path)
    flags = ["--data", "study.zip", "--weights", DEMO_WEIGHTS, "--task", "study", "--study-sizes", 64, "--count", 2]
    for _ in range(2):  # the second finds the archive unpacked already
        done = run_command(*flags, cwd=tmp_path)
        assert (done.returncode, done.stdout, "would replace" in done.stderr) == (2, "", True)
    assert contents(tmp_path) == before


def test_export_never_replaces_its_checkpoint(tmp_path):
    shutil.copy(DEMO_WEIGHTS, tmp_path / "model.onnx")
    (tmp_path / "model.pt").symlink_to("model.onnx")
    done = run_command("export", "model.pt", "--exist-ok", cwd=tmp_path)
    assert (done.returncode, "would replace" in done.stderr) == (2, True)
    assert (tmp_path / "model.onnx").read_bytes() == DEMO_WEIGHTS.read_bytes()


@pytest.mark.parametrize("images", ["JPEGImages", "JPEGImages/val"])
def test_labels_that_the_run_did_not_read_are_kept_beside_images_of_any_name(tmp_path, images):
    data = dataset(tmp_path / "set", images, images)
    shutil.copytree(DEMO / "labels/val", tmp_path / "set/labels")
    before = contents(tmp_path)
    with pytest.raises(OutputError, match="would become a dataset's truth"):
        evaluate(data, tmp_path / "set", save_txt=True)
    assert contents(tmp_path) == before
