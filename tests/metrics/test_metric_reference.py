"""YoloAP and DetectionConfusion against the reference itself, also where most scores tie."""

import pickle
import subprocess
from pathlib import Path

import numpy as np
from metric_cases import by_score, scenes
from support import needs_the_references_libraries

from yolo_eval.metrics import DetectionConfusion, YoloAP


@needs_the_references_libraries
def test_scores_equal_the_reference(reference_python, shared, tmp_path):
    sets = [scenes(seed, 10 + 30 * seed, score_levels=(None, 4, 40)[seed % 3]) for seed in range(9)]
    sets = [(by_score(found), truth) for found, truth in sets]
    (tmp_path / "scenes").write_bytes(pickle.dumps(sets))
    script = Path(__file__).with_name("reference_scores.py")
    subprocess.run([reference_python, script, shared, "scenes", "scores"], cwd=tmp_path, check=True)
    for (found, truth), expected in zip(sets, pickle.loads((tmp_path / "scores").read_bytes()), strict=True):
        metric = YoloAP()
        metric.add(found, truth)
        for name in ("precision", "recall", "f1"):
            np.testing.assert_allclose(getattr(metric.per_class(), name), expected[name], rtol=0, atol=1e-12)
        np.testing.assert_array_equal(metric.per_class().ap, expected["ap"])  # or a tie may print another digit
        # The reference leaves out the false positives of an image without a match, so only the other columns compare.
        matrix = DetectionConfusion(3)(found, truth)["matrix"]
        np.testing.assert_equal(matrix[:, :3], expected["matrix"][:, :3])
        assert (matrix[:, 3] >= expected["matrix"][:, 3]).all()
