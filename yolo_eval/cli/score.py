"""`yolo-eval score`: saved predictions against the truth, without a model."""

from collections.abc import Sequence

from yolo_eval.cli.flags import make_parser, settings_from
from yolo_eval.cli.val import add_json_flag, conclude
from yolo_eval.core.settings import Default, DefaultStr, Settings

_SETTINGS = [
    "annotations",
    "count",
    "classes",
    "single_cls",
    "strict",
    "coco_engine",
    "coco_max_det",
    "at_conf",
    "at_iou",
    "eval_ious",
    "fail_under",
    "report",
    "plots",
    "verbose",
    "save_txt",
    "save_conf",
    "save_json",
    "name",
    "exist_ok",
]
_NO_LIMIT = 2**31 - 1


def main(arguments: Sequence[str]) -> int:
    parser = make_parser("yolo-eval score", "Score saved predictions, without a model.", _SETTINGS)
    add = parser.add_argument
    add("--predictions", required=True, metavar="PATH", help="COCO JSON, or a folder of YOLO txt files or mask images")
    add(
        "--data", default=DefaultStr(), metavar="PATH", help="dataset YAML, archive or folder; else --annotations alone"
    )
    add("--task", default="val", choices=("train", "val", "test"), help="the split of --data (default: val)")
    add(
        "--iou-type",
        nargs="+",
        default=[],
        choices=("bbox", "segm", "keypoints"),
        help="what to score; boxes always are (default: all that the predictions and the truth hold)",
    )
    add("--sigmas", nargs="+", default=[], type=float, metavar="X", help="each keypoint's spread (default: COCO's 17)")
    add(
        "--imgsz",
        "--img",
        default=Settings.imgsz,
        type=int,
        metavar="PIXELS",
        help="that of the YOLOv5 run which saved the predictions, to get its table exactly",
    )
    add("--match-images", choices=("id", "name"), help="a JSON's images go by the truth's ids, or by file name or stem")
    add("--match-classes", choices=("name", "index"), help="classes go by the names in the predictions, or by index")
    add(
        "--category-ids",
        choices=("annotations", "index", "from-1", "coco"),
        help="class ids are those of --annotations, indices from 0 or from 1, or COCO's 91",
    )
    add(
        "--columns",
        metavar="NAMES",
        help="the numbers of a txt row or of a JSON's bbox: class,conf,cx,cy,w,h or x1,y1,x2,y2 ...",
    )
    add("--box-units", choices=("pixels", "normalised"), help="default: pixels in a JSON, normalised in txt files")
    add("--conf-thres", default=0.0, type=float, metavar="X", help="score only confidences above this (default: all)")
    add("--max-det", default=_NO_LIMIT, type=int, metavar="N", help="most detections per image (default: all)")
    add(
        "--project", default=DefaultStr("runs/score"), metavar="DIR", help="holds the run folders (default: runs/score)"
    )
    add_json_flag(parser)
    options = parser.parse_args(arguments)
    if options.data.lower().endswith(".json") and not options.annotations:
        options.data, options.annotations = DefaultStr(), options.data
    if isinstance(options.data, Default) and not options.annotations:
        parser.error("give the truth as --data (a dataset YAML) or --annotations (a COCO JSON)")
    settings = settings_from(
        options, weights=options.predictions, iou_type=tuple(options.iou_type), sigmas=tuple(options.sigmas)
    )

    from yolo_eval.commands.score.run import score_saved
    from yolo_eval.engine.publish import publish

    return conclude(options, lambda: [publish(score_saved(settings))])
