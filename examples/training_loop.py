"""A plain PyTorch loop that trains a tiny detector on the demo's shapes and validates it after each epoch.

python examples/training_loop.py --epochs 30
"""

import argparse

import torch
from torch import Tensor, nn
from torch.nn import functional

import yolo_eval

STRIDE = 16


class TinyDetector(nn.Module):
    """One box per cell. Any module will do that returns, in eval mode, YOLOv5's rows and what its loss needs."""

    def __init__(self, names: list[str]) -> None:
        super().__init__()
        self.names = names
        layers: list[nn.Module] = []
        for before, after, stride in [(3, 16, 2), (16, 32, 2), (32, 48, 2), (48, 64, 2), (64, 64, 1), (64, 64, 1)]:
            layers += [nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.SiLU()]
        self.body = nn.Sequential(*layers, nn.Conv2d(64, 5 + len(names), 1))

    def forward(self, images: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        raw = self.body(images).permute(0, 2, 3, 1)
        if self.training:
            return raw
        y, x = torch.meshgrid(torch.arange(raw.shape[1]), torch.arange(raw.shape[2]), indexing="ij")
        centres, sizes = raw[..., :2] + torch.stack([x, y], -1), raw[..., 2:4].exp()
        rows = torch.cat([centres * STRIDE, sizes * STRIDE, raw[..., 4:5].sigmoid(), raw[..., 5:].softmax(-1)], -1)
        return rows.flatten(1, 2), raw  # cx, cy, w, h in pixels, objectness, class scores


def compute_loss(raw: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The total, and its box, objectness and class parts."""
    image, classes = targets[:, :2].long().T
    boxes = targets[:, 2:] * torch.tensor([raw.shape[2], raw.shape[1]] * 2)
    x, y = boxes[:, :2].long().T
    occupied = torch.zeros(raw.shape[:3]).index_put((image, y, x), torch.tensor(1.0))
    box = functional.l1_loss(raw[image, y, x, :4], torch.cat([boxes[:, :2].frac(), boxes[:, 2:].log()], 1))
    objectness = functional.binary_cross_entropy_with_logits(raw[..., 4], occupied)
    parts = torch.stack([2 * box, 10 * objectness, functional.cross_entropy(raw[image, y, x, 5:], classes)])
    return parts.sum(), parts.detach()


def main(epochs: int) -> None:
    # Each loader keeps its decoded images between epochs, up to `cache_mb`.
    training = yolo_eval.Loader("demo.yaml", task="train", imgsz=256, batch_size=2, cache_mb=256)
    validation = yolo_eval.Loader("demo.yaml", imgsz=256, cache_mb=256)
    model = TinyDetector(training.names)
    optimiser = torch.optim.AdamW(model.parameters(), 3e-3)
    for epoch in range(epochs):
        for images, targets, _, _ in training:
            optimiser.zero_grad()
            compute_loss(model(images / 255), targets)[0].backward()
            optimiser.step()
        (_, _, map50, map50_95, *losses), _, _ = yolo_eval.run(
            "demo.yaml", model=model, dataloader=validation, compute_loss=compute_loss, plots=False
        )
        print(f"epoch {epoch}: mAP50 {map50:.3f}, mAP50-95 {map50_95:.3f}, loss {sum(losses):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    main(parser.parse_args().epochs)
