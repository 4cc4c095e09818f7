"""The files of `--task study`: accuracy and time over image sizes, for each model."""

import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from yolo_eval.core.files import replacing, write_bytes
from yolo_eval.core.inputs import refuse_inputs
from yolo_eval.report.plots.canvas import class_colour
from yolo_eval.report.plots.charts import Axis, Series, line_chart


def study_files(model_stems: Iterable[str], data_stem: str, folder: Path) -> list[Path]:
    """Each model's txt file, then study.zip and study.png."""
    txt_names = [f"study_{data_stem}_{stem}.txt" for stem in model_stems]
    return [folder / name for name in (*txt_names, "study.zip", "study.png")]


def save_study(
    rows_by_model: Mapping[str, Sequence[Sequence[float]]], sizes: Sequence[int], data_stem: str, folder: Path
) -> None:
    """Write a txt file for each model, study.zip with them all, and study.png.

    A model has a row for each size: the results of `run()` (box P, R, mAP50, mAP50-95 first), then its three times.
    """
    *txt_files, packed, picture = files = study_files(rows_by_model, data_stem, folder)
    refuse_inputs(files)
    texts = {
        file.name: "".join(" ".join(f"{value:10.4g}" for value in row) + "\n" for row in rows)
        for file, rows in zip(txt_files, rows_by_model.values(), strict=True)
    }
    for name, text in texts.items():
        write_bytes(folder / name, text.encode())
    with replacing(packed) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in texts.items():
            archive.writestr(name, text)

    series = []
    for index, (stem, rows) in enumerate(rows_by_model.items()):
        table = np.array(rows, float)
        inference_ms, map50_95 = table[:, -2], table[:, 3]
        best = f"{map50_95.max():.3f} at {sizes[int(map50_95.argmax())]} px"
        dots, labels = range(len(table)), list(map(str, sizes))
        series.append(Series(inference_ms, map50_95, class_colour(index), 3, stem, best, dots, labels))
    times, scores = np.concatenate([line.x for line in series]), np.concatenate([line.y for line in series])
    x = Axis.covering("Inference (ms per image)", 0, times.max())
    y = Axis.covering("mAP50-95", scores.min(), scores.max())
    title = f"Accuracy against time on {data_stem}, by image size, with each model's best"
    write_bytes(picture, line_chart(title, x, y, series).encoded(picture.name))
