"""An option applies or is refused, so that no result records a setting that had no effect on it.

A model names the options that it honours in `ModelInfo.options`, and a task names its own in `Task.options`.
"""

from collections.abc import Collection, Iterable

from yolo_eval.core.console import notice
from yolo_eval.core.errors import InputError
from yolo_eval.core.settings import FLAGS, YOLOV5_FLAGS, Default, Settings, flag_name

# YOLOv5 ignores its own flags where they do not apply, and scripts rely on that. `plots` is an argument of its run().
OWN_OPTIONS = [name for name in FLAGS if name not in (*YOLOV5_FLAGS, "plots")]


def chosen_options(settings: Settings, among: Iterable[str] = OWN_OPTIONS) -> list[str]:
    """The options that do not have their default value."""
    values = {name: getattr(settings, name) for name in among}
    return [name for name, value in values.items() if value != FLAGS[name].default and not isinstance(value, Default)]


def refuse_options(settings: Settings, unused: Collection[str], subject: str) -> Settings:
    """Raise `InputError` if any of the `unused` options was chosen. `subject` is what they do not apply to.

    With `settings.drop_unused`, return the settings with those options back at their defaults instead.
    """
    for name in chosen_options(settings, unused):
        if not settings.drop_unused:
            purpose = FLAGS[name].metadata["help"].partition(" (default")[0]
            raise InputError(f"{flag_name(name)} does not apply to {subject}. Its purpose is to {purpose}")
        notice(f"{flag_name(name)} does not apply to {subject}, so it is not used there")
        settings = settings.replace(**{name: FLAGS[name].default})
    return settings
