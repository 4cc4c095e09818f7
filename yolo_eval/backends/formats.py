"""Finds a model's file, checks that it is readable, and chooses the engine that opens it."""

import re
from pathlib import Path

from yolo_eval.backends.options import ModelOptions
from yolo_eval.backends.runtimes.file_formats import FORMATS, ONNX, Address, format_of
from yolo_eval.backends.runtimes.registry import BUILT_IN, DNN_ENGINE, TORCH_ENGINE, engines_of, plugins, runtime_class
from yolo_eval.core.errors import InputError
from yolo_eval.network.checkpoint import failed_download

_CHECKPOINT_ENGINES = (TORCH_ENGINE, *engines_of(ONNX))
_NEVER_IN_TEXT = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_SERVER = re.compile(r"(http|grpc)://", re.IGNORECASE)
_DOWNLOADS = (".zip", ".tar", ".gz")
_PLUG_IN = "A runtime can be added as a plug-in through the `yolo_eval.runtimes` entry point (see docs/runtimes.md)"


def is_checkpoint(path: Path) -> bool:
    return path.suffix.lower() in (".pt", ".pth")


def model_file(path: Path) -> Path:
    """Return `path`, or the file in it that holds the graph if it is a folder that an exporter wrote."""
    if not (isinstance(path, Address) or path.exists()):
        raise InputError(f"{path} does not exist")
    if not path.is_dir() or engines_for(path):  # a plug-in may take the folder whole
        return path
    matches = (file for each in FORMATS for glob in each.in_folder for file in path.glob(glob) if each.recognises(file))
    found = sorted({file for file in matches if not file.name.startswith(".")})
    if len(found) > 1:
        names = ", ".join(str(file.relative_to(path)) for file in found[:4])
        raise InputError(f"{path} holds {len(found)} models; pass one file, such as {names}")
    return found[0] if found else path


def server_address(name: str) -> Path | None:
    """Return `name` as a server's address, or None if it is not a URL or is the URL of a file to download."""
    if not _SERVER.match(name):
        return None
    if "@" in name:  # the message leaves out the address, since it may hold a password
        raise InputError("a server's address takes no user or password")
    ending = Path(re.sub(r"^.*?//[^/]*|[?#].*", "", name))
    is_file = is_checkpoint(ending) or ending.suffix.lower() in _DOWNLOADS or format_of(ending) in FORMATS
    return None if is_file else Address(name)


def require_readable(path: Path) -> None:
    """Refuse a file that a failed download left behind, and a model that would read weights from other folders."""
    if isinstance(path, Address) or path.is_dir():
        return
    format = format_of(path)
    _require_downloaded(path, format.markup)
    for file in format.weight_files(path):
        _require_downloaded(file)


def _require_downloaded(file: Path, markup: bytes = b"") -> None:
    try:
        with file.open("rb") as opened:
            start = opened.read(512)
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    # A web page starts with "<", but so may XML, a TensorFlow graph or raw weights.
    excused = _NEVER_IN_TEXT.search(start) or (markup and markup in start)
    if not excused and (cause := failed_download(start)):
        raise InputError(f"{file} {cause}")


def files_of(path: Path) -> list[Path]:
    """Return the model's file, then those that store its weights. A served model has none."""
    return [file for file in dict.fromkeys([path, *sorted(format_of(path).weight_files(path))]) if file.is_file()]


def size_on_disk(path: Path) -> int:
    return sum(file.stat().st_size for file in files_of(path))


def engines_for(path: Path, with_plugins: bool = True) -> list[str]:
    """List the engines that can open `path`, whether or not they are installed."""
    if is_checkpoint(path) and not path.is_dir():
        return list(_CHECKPOINT_ENGINES)
    built_in = [] if path.is_dir() else engines_of(format_of(path))
    others = plugins() if with_plugins else ()
    return built_in + [name for name in others if path.name.lower().endswith(tuple(runtime_class(name).suffixes))]


def require_checkpoint_engine(engine: str) -> None:
    """Refuse an engine that takes neither a torch module nor the ONNX model that a checkpoint becomes."""
    if engine in ("auto", *_CHECKPOINT_ENGINES):
        return
    if engine in BUILT_IN or ".onnx" not in runtime_class(engine).suffixes:
        raise InputError(f"--engine {engine} does not run a checkpoint; use {' or '.join(_CHECKPOINT_ENGINES)}")


def choose_engine(path: Path, settings: ModelOptions) -> str:
    """Return the engine that was asked for, or else the format's default, even if only another one is installed."""
    wanted = settings.engine
    engines = engines_for(path, with_plugins=False)
    if settings.dnn and DNN_ENGINE in engines:
        if wanted not in ("auto", DNN_ENGINE):
            raise InputError(f"--dnn means --engine {DNN_ENGINE}, which contradicts --engine {wanted}")
        wanted = DNN_ENGINE
    if not engines or wanted not in ("auto", *engines):
        engines = engines_for(path)  # looking for plug-ins takes time, and imports them
    if not engines:
        raise InputError(f"{path} {_why_unopened(path)}")
    if wanted not in ("auto", *engines):
        raise InputError(f"--engine {wanted} does not open {path.name}; use {' or '.join(engines)}")
    if wanted != "auto":
        return wanted
    if settings.trusted_code:
        return next((name for name in engines if name in BUILT_IN and BUILT_IN[name].preferred_if_trusted), engines[0])
    return engines[0]


def _why_unopened(path: Path) -> str:
    if refusal := format_of(path).refusal:
        return f"{refusal}. {_PLUG_IN}"
    if (path / "data.pkl").is_file():
        return "is a checkpoint that was unpacked like an archive; pass the original file, named with the suffix .pt"
    if path.is_dir():
        return "is a folder that holds no exported model; pass the model file, such as weights/best.pt"
    if path.suffix.lower() == ".zip":
        return "is a zip file. If it is a checkpoint that a download renamed, give it the suffix .pt; else unpack it"
    if graph := next((each for each in FORMATS if each.weights_suffix == path.suffix.lower()), None):
        return f"may hold a model's weights, but no graph; pass its folder, or a file such as *{graph.endings[0]}"
    return f"is not a .pt, .onnx or other model that an installed runtime opens. Convert it to ONNX. {_PLUG_IN}"
