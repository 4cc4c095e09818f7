"""Train the demo's checkpoint from scratch, on one CPU core: `python examples/make_demo/train.py [FILE]`.

Every batch is drawn afresh, from another seed than the dataset's, so the model never sees the demo's images.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.random import Generator
from scenes import NAMES, draw_scene
from tiny_detector import ANCHOR_SIDES, STRIDES, DetectionModel, save_checkpoint
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot
from torchvision.ops import generalized_box_iou_loss

from yolo_eval.core.files import BUNDLED_DATA
from yolo_eval.ops.boxes import box_iou, centres_to_corners, corners_to_centres

SEED = 1000
BATCH_SIZE, CANVAS = 8, 160
ZOOMS = (0.7, 3.0)  # covers the dataset as it looks from --imgsz 256 to 640
LARGEST_ANCHOR_RATIO = 2  # an anchor learns the objects that are within this factor of its size
LETTERBOX_GREY = 114


def draw_batch(random: Generator) -> tuple[Tensor, Tensor]:
    """0-1 RGB images, and their labels as rows of (image, class, cx, cy, w, h) in pixels."""
    canvases = np.full((BATCH_SIZE, CANVAS, CANVAS, 3), LETTERBOX_GREY, np.uint8)
    labels = []
    for number, canvas in enumerate(canvases):
        left, top, right, bottom = random.integers(24, size=4) * (random.random(4) < 0.15)
        size = CANVAS - np.array([left + right, top + bottom])
        width, height = (size / np.exp(random.uniform(*np.log(ZOOMS)))).astype(int)
        scene = draw_scene(random, height, width, attempts=2 + height * width // 2500)
        pixels = np.asarray(cv2.imdecode(np.frombuffer(scene.jpeg, np.uint8), cv2.IMREAD_COLOR))
        canvas[top : CANVAS - bottom, left : CANVAS - right] = cv2.resize(pixels, size.tolist())[..., ::-1]
        boxes = corners_to_centres(scene.boxes * np.tile(size / [width, height], 2) + [left, top] * 2)
        labels.append(np.column_stack([np.full(len(boxes), number), scene.classes, boxes]))
    return torch.from_numpy(canvases).permute(0, 3, 1, 2) / 255, torch.from_numpy(np.concatenate(labels)).float()


def level_loss(raw: Tensor, labels: Tensor, stride: int, anchor_sides: Tensor) -> Tensor:
    """Summed over the batch. A label teaches each anchor of about its size, in the four cells nearest its centre."""
    fits = (labels[:, 4:].amax(1, keepdim=True) / anchor_sides).log().abs() < np.log(LARGEST_ANCHOR_RATIO)
    label, anchor = fits.nonzero().repeat_interleave(4, 0).T
    image, classes, truth = labels[label, 0].long(), labels[label, 1].long(), labels[label, 2:]
    around = torch.tensor([[-0.5, -0.5], [-0.5, 0.5], [0.5, -0.5], [0.5, 0.5]]).repeat(len(label) // 4, 1)
    cells = (truth[:, :2] / stride + around).long().clamp(0, CANVAS // stride - 1)
    where = image, anchor, cells[:, 1], cells[:, 0]

    rows = raw[where]
    centres = (2 * rows[:, :2].sigmoid() - 0.5 + cells) * stride
    sizes = (2 * rows[:, 2:4].sigmoid()) ** 2 * anchor_sides[anchor, None]
    boxes, true_boxes = centres_to_corners(torch.cat([centres, sizes], 1)), centres_to_corners(truth)
    objectness = torch.zeros(raw.shape[:4])
    objectness[where] = box_iou(boxes.detach(), true_boxes)
    return (
        3 * generalized_box_iou_loss(boxes, true_boxes, reduction="sum")
        + binary_cross_entropy_with_logits(raw[..., 4], objectness, reduction="sum")
        + binary_cross_entropy_with_logits(rows[:, 5:], one_hot(classes, len(NAMES)).float(), reduction="sum")
    )


def train(steps: int) -> DetectionModel:
    torch.manual_seed(SEED)
    random = np.random.default_rng(SEED)
    model = DetectionModel(NAMES).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.008, total_steps=steps, pct_start=0.1)
    for step in range(steps):
        images, labels = draw_batch(random)
        levels = zip(model(images), STRIDES, torch.tensor(ANCHOR_SIDES), strict=True)
        losses = [level_loss(raw, labels, stride, sides) for raw, stride, sides in levels]
        loss = torch.stack(losses).sum() / max(len(labels), 1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 200 == 0:
            print(f"step {step} of {steps}: loss {loss.item():.2f}", flush=True)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=BUNDLED_DATA / "demo.pt")
    parser.add_argument("--steps", type=int, default=7000)
    options = parser.parse_args()
    torch.set_num_threads(1)  # a network this narrow gains nothing from more
    cv2.setNumThreads(0)
    save_checkpoint(train(options.steps), options.file)


if __name__ == "__main__":
    main()
