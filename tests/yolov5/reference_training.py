"""Run in the reference's environment: its own training, validated by the val.py in FOLDER, or by its own for "-".

python reference_training.py SHARED FOLDER [TRAINING FLAGS]
"""

import sys

shared, folder, *flags = sys.argv[1:]
sys.path[:0] = [f"{shared}/peers", folder]
reference = __import__("reference")
reference.prepare()

if folder != "-":
    import yolov5.val

    import val

    def run(*arguments, **options):
        scores, maps, times = val.run(*arguments, **options)
        print("validated by", val.__file__)
        return scores, maps, maps, times  # this packaging's training expects one more list than YOLOv5's own

    yolov5.val.run = run

sys.argv[1:] = ["train", *flags]
reference.main()
