"""Times a Llama on one token per sequence, before and after tuning, eager and compiled.

    python examples/language_model.py [--batch 8] [--budget 2m]

The weights are random, so it needs no download. It needs a GPU and `transformers`.
"""

import argparse

import torch
from timing import before_and_after
from transformers import LlamaConfig, LlamaForCausalLM

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--layers", type=int, default=8)
parser.add_argument("--budget", default="2m", help="for tuning")
options = parser.parse_args()

# The layers of Llama 3.2 1B.
config = LlamaConfig(
    hidden_size=2048,
    intermediate_size=8192,
    num_attention_heads=32,
    num_key_value_heads=8,
    vocab_size=128256,
    num_hidden_layers=options.layers,
    use_cache=False,
)
before_and_after(
    lambda: LlamaForCausalLM(config).bfloat16(),
    lambda: torch.randint(config.vocab_size, (options.batch, 1)),
    options.budget,
)
