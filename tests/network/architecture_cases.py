"""The checkpoints that `reference_networks.py` has the reference make, by name."""

SIZES = "nsmlx"
HUB = "yolov3 yolov3-spp yolov3-tiny yolov5s-ghost yolov5s-transformer yolov5s-LeakyReLU"
HEADS = "bifpn fpn panet p2 p34 p6 p7"
YAMLS = [
    *(f"yolov5{size}{kind}" for size in SIZES for kind in ("", "6", "-seg")),
    *HUB.split(),
    *(f"yolov5-{head}" for head in HEADS.split()),
]
BLOCKS = [
    *("DWConv", "dilated-Conv", "grouped-Bottleneck", "CrossConv", "C3x", "C3SPP", "C3Ghost", "C3TR", "BottleneckCSP"),
    *("GhostBottleneck-stride-2", "TransformerBlock-with-conv", "Contract", "Expand", "Focus", "DWConvTranspose2d"),
    *(
        "ConvTranspose2d",
        "bilinear",
        "bilinear-corners",
        "ZeroPad2d",
        "BatchNorm2d",
        "biased-Conv",
        "conv-after-upsample",
    ),
]
ACTIVATIONS = [
    *(f"nn.{name}" for name in ("Hardswish", "LeakyReLU", "ReLU", "ReLU6", "Mish", "Identity")),
    *(f"activations.{name}" for name in ("SiLU", "Hardswish", "Mish", "MemoryEfficientMish")),
]
FILES = [
    *("old", "old-legacy-stream", "fused", "ema", "unstripped", "float32", "float64", "bfloat16", "channels-last"),
    *("protocol-5", "profiled", "data-parallel", "bare-module", "one-class", "classifier"),
]
REAL = ["yolov5n.pt", "corn-pest.pt", "yolov5n-seg-small.pt", "corn-cls.pt"]
CASES = [*YAMLS, *BLOCKS, *ACTIVATIONS, *FILES, *REAL]
