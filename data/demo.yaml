# Generated shapes with generated labels, from examples/make_demo/make_dataset.py.
# demo.pt has seen none of these images; `train` is there to calibrate and fine-tune on.
path: demo
train: images/train
val: images/val
names:
  0: circle
  1: square
  2: triangle
  3: star
  4: cross
