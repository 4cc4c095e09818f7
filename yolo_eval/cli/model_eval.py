"""`yolo-eval model-eval`: the flags of TPU-MLIR's model_eval, as a validation."""

from collections.abc import Sequence
from typing import Any

from yolo_eval.cli.bench import MODEL_SETTINGS
from yolo_eval.cli.flags import Parser, make_parser, settings_from
from yolo_eval.cli.val import add_json_flag, conclude
from yolo_eval.core.settings import flag_name

RUN_SETTINGS = (
    *("count", "imgsz", "batch_size", "max_det", "match_classes", "strict", "fail_under"),
    *("engine", "device", "providers", "precision", "project", "name", "exist_ok", "verbose", "report", "plots"),
)


def _parser() -> Parser:
    description = "Validate a classifier or detector with the flags of TPU-MLIR's model_eval."
    parser = make_parser("yolo-eval model-eval", description, ())

    def add(name: str, help: str, **options: Any) -> None:
        """Also under validation's own spelling, which messages use."""
        spellings = (f"--{name}", flag_name(name), flag_name(options.get("dest", name)))
        parser.add_argument(*dict.fromkeys(spellings), help=help, **options)

    add("model_file", "the model; its metadata gives the preprocessing", dest="weights", required=True, metavar="FILE")
    add("dataset", "folder of class folders, or of images", dest="data", metavar="DIR")
    add("dataset_type", "class folders, images with a JSON, or a list", choices=("imagenet", "coco", "user_define"))
    add("postprocess_type", "what to print (default: what the model is for)", choices=("topx", "coco_mAP"))
    add("data_list", "text file with an image on each line", metavar="FILE")
    add("label_file", "a classifier's truth: lines of `name id`, or of `id`", metavar="FILE")
    add("coco_annotation", "a detector's truth, as COCO JSON", dest="annotations", metavar="FILE")
    add("nms_score_thr", "lowest confidence (default: 0.01)", dest="conf_thres", type=float, metavar="X")
    add("nms_threshold", "IoU of NMS (default: 0.6)", dest="iou_thres", type=float, default=0.6, metavar="X")
    add_json_flag(parser)
    ours = make_parser(parser.prog, description, (*RUN_SETTINGS, *MODEL_SETTINGS), parents=[parser], add_help=False)
    ours.all_flags |= parser.all_flags
    return ours


def main(arguments: Sequence[str]) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    kind = options.dataset_type
    for wrong, message in (
        (kind == "user_define" and not options.data_list, "--dataset_type user_define needs --data_list"),
        (kind in ("imagenet", "coco") and options.data_list, "--data_list needs --dataset_type user_define"),
        (kind == "coco" and not options.annotations, "--dataset_type coco needs --coco_annotation"),
        (not options.data and not options.data_list, "name the images with --dataset or --data_list"),
    ):
        if wrong:
            parser.error(message)
    settings = settings_from(options, data=options.data or "")
    if options.conf_thres is None:
        settings = settings.replace(conf_thres=0.01, credit_cut_curves=True)

    from yolo_eval.commands.model_eval import model_eval

    return conclude(options, lambda: [model_eval(settings, kind, options.postprocess_type, options.data_list)])
