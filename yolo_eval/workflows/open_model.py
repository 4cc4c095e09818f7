"""From `--weights` to a model that is ready to run."""

from yolo_eval.backends.load import open_backend
from yolo_eval.backends.protocol import Backend
from yolo_eval.core.settings import Settings
from yolo_eval.datasets.downloads import find_weights
from yolo_eval.datasets.load import load_dataset


def open_model(settings: Settings) -> Backend:
    """The backend of `settings.weights`, fetching official ones that are missing."""
    paths = [find_weights(name, settings.root) for name in settings.weights]
    return open_backend(paths, settings, lambda: len(load_dataset(settings).names))
