"""Classification against the reference on 2,000 images, as whole processes with default flags.

python benchmarks/classify.py [--rounds N]
"""

import itertools
import json
import shutil
import tempfile
from pathlib import Path

from harness import OURS, REFERENCE, SHARED, alternate, parser_with_rounds, print_ratio

IMAGES = 2000


def stage_images(destination: Path) -> None:
    """Copies of corn-cls's photographs, in their class folders."""
    originals = sorted((SHARED / "datasets" / "corn-cls" / "val").glob("*/*.jpg"))
    for number, original in zip(range(IMAGES), itertools.cycle(originals)):
        folder = destination / "val" / original.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(original, folder / f"{number:04d}.jpg")


def main() -> None:
    rounds = parser_with_rounds(__doc__).parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        stage_images(scratch / "data")
        flags = ["--data", scratch / "data", "--weights", SHARED / "weights" / "corn-cls.pt", "--project", scratch]
        commands = {
            "ours": [*OURS, *flags, "--name", "ours", "--exist-ok"],
            "peer": [*REFERENCE, "classify.val", *flags, "--result", scratch / "peer.json"],
        }
        costs = alternate(commands, scratch, rounds)
        top1 = json.loads((scratch / "ours" / "results.json").read_text())["metrics"]["top1"]
        expected = json.loads((scratch / "peer.json").read_text())[0]
    print_ratio(f"classification, {IMAGES:,} images", costs["ours"], costs["peer"], 3)
    print(f"top-1: ours {top1:.4f}, the reference's {expected:.4f}")


if __name__ == "__main__":
    main()
