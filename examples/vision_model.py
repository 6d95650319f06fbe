"""Times ResNet-50 before and after tuning, eager and compiled.

    python examples/vision_model.py [--batch 32] [--budget 5m]

The weights are random, so it needs no download. It needs a GPU and `transformers`.
"""

import argparse

import torch
from timing import before_and_after
from transformers import ResNetConfig, ResNetForImageClassification

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--batch", type=int, default=32)
parser.add_argument("--budget", default="5m", help="for tuning")
options = parser.parse_args()

torch.backends.cudnn.benchmark = True  # Torch at its best, as in a sweep.
layout = {"dtype": torch.float16, "memory_format": torch.channels_last}
before_and_after(
    lambda: ResNetForImageClassification(ResNetConfig(num_labels=1000)).to(**layout),
    lambda: torch.randn(options.batch, 3, 224, 224).to(**layout),
    options.budget,
)
