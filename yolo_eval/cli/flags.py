"""A parser made from `Settings`, so that flags, defaults and help are written once."""

import argparse
import dataclasses
import sys
from collections.abc import Collection, Sequence
from typing import Any, NoReturn

from yolo_eval.core.errors import InputError
from yolo_eval.core.settings import Settings, flag_name

FLAGS = {setting.name: setting for setting in dataclasses.fields(Settings) if setting.metadata}
_NAMES = list(FLAGS)
YOLOV5_SETTINGS = _NAMES[: _NAMES.index("dnn") + 1]


class Parser(argparse.ArgumentParser):
    """Reports a wrong flag as one line, and resolves an abbreviation among YOLOv5's flags before ours."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.yolov5_flags: list[list[str]] = []  # each setting's spellings
        self.all_flags: set[str] = set()
        super().__init__(*arguments, **options)

    def add_argument(self, *names: str, **options: Any) -> argparse.Action:
        self.all_flags.update(names)
        return super().add_argument(*names, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        words: Sequence[str] = sys.argv[1:] if args is None else args
        return super().parse_known_args([self._spelled_out(word) for word in words], namespace)

    def _spelled_out(self, word: str) -> str:
        prefix, equals, value = word.partition("=")
        if not prefix.startswith("--") or prefix in self.all_flags:
            return word
        matches = [flags[0] for flags in self.yolov5_flags if any(flag.startswith(prefix) for flag in flags)]
        return matches[0] + equals + value if len(matches) == 1 else word


def make_parser(prog: str, description: str, setting_names: Collection[str] = FLAGS, **options: Any) -> Parser:
    """A parser with the flags of `setting_names`, to which a command may add its own."""
    parser = Parser(prog=prog, description=description, **options)
    for name in setting_names:
        default, argument = FLAGS[name].default, dict(FLAGS[name].metadata)
        flags = [flag_name(f"no_{name}" if default is True else name), *argument.pop("aliases", ())]
        if isinstance(default, bool):
            argument["action"] = "store_false" if default else "store_true"
        elif default:
            shown = " ".join(map(str, default)) if isinstance(default, tuple) else default
            argument["help"] += f" (default: {shown})"
        if isinstance(default, tuple):
            default = list(default)
        parser.add_argument(*flags, dest=name, default=default, **argument)
        if name in YOLOV5_SETTINGS:
            parser.yolov5_flags.append(flags)
    return parser


def settings_from(options: argparse.Namespace, **overrides: Any) -> Settings:
    """The settings among the parsed `options`."""
    known = {setting.name for setting in dataclasses.fields(Settings)}
    return Settings(**{name: value for name, value in vars(options).items() if name in known} | overrides)
