"""One rank of a job: scores its share of every case in several ways, and writes the results to FOLDER/RANK.json."""

import json
import sys
import time
from pathlib import Path

import numpy as np
from metric_cases import CASES, COUNT, DETECTION_CASES, EVERYTHING, plain

from yolo_eval.core.errors import InputError
from yolo_eval.metrics import Accuracy, SingleProcess
from yolo_eval.metrics.distributed import current_communicator


def join(launcher):
    """Enter the job. Returns the kind of arrays to feed, and a sampler that pads."""
    if launcher == "torch":
        import torch
        from torch.utils.data import DistributedSampler

        torch.distributed.init_process_group("gloo")
        return torch.from_numpy, lambda count: list(DistributedSampler(range(count), shuffle=False))
    from mpi4py import MPI

    rank, size = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
    return np.asarray, lambda count: [index % count for index in range(rank, count + -count % size, size)]


def main(launcher, folder):
    convert, sampler = join(launcher)
    communicator = current_communicator()
    rank = communicator.rank
    uneven = [EVERYTHING[5:], [], EVERYTHING[:5]][rank]
    results = {"padded": {}, "mostly padding": {}, "uneven": {}, "continued": {}}
    for name, case in CASES.items():
        results["padded"][name] = plain(case.fed(sampler(COUNT), 3, convert, dataset_size=COUNT).compute())
        results["mostly padding"][name] = plain(case.fed(sampler(2), 3, convert, dataset_size=2).compute())
        metric = case.make()
        for key, samples in (("uneven", uneven[:4]), ("continued", uneven[4:])):
            if samples:
                metric.add(**case.batch(samples, convert), indices=samples if name in DETECTION_CASES else None)
            results[key][name] = plain(metric.compute())

    results["broadcast"] = communicator.broadcast(f"from {rank}")
    if rank == 0:
        results["alone"] = CASES["top1"].fed([0, 1, 2], 3, communicator=SingleProcess()).compute()
    try:
        Accuracy().compute()
    except InputError as error:
        results["nothing added"] = str(error)
    Path(folder, f"{rank}.json").write_text(json.dumps(results))
    if launcher == "torch":
        time.sleep(0.1)  # or an older torch may hang, as `engine/launch.py` explains
        sys.modules["torch.distributed"].destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
