import shutil

import pytest
import yaml


@pytest.fixture(scope="session")
def segmenter(shared):
    return shared / "weights" / "yolov5n-seg-small.pt"


@pytest.fixture(scope="session")
def copy_images(shared):
    """Copies the first images of coco-seg with their polygons, and no JSON, into a folder; returns a YAML for them."""
    source = shared / "datasets" / "coco-seg"

    def copy(folder, count):
        for kind in ("images", "labels"):
            (folder / kind).mkdir(parents=True)
            for file in sorted((source / kind / "val2017").iterdir())[:count]:
                shutil.copyfile(file, folder / kind / file.name)
        config = yaml.safe_load(source.with_suffix(".yaml").read_text())
        (folder / "data.yaml").write_text(
            yaml.safe_dump(config | {"path": str(folder), "train": "images", "val": "images"})
        )
        return folder / "data.yaml"

    return copy
