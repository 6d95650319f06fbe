"""Element types, under their names here, in torch and in Triton."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DType:
    size: int
    torch_name: str
    triton_name: str
    epsilon: float  # The relative error of rounding to it.


DTYPES = {
    "bf16": DType(2, "bfloat16", "bf16", 2**-8),
    "fp16": DType(2, "float16", "fp16", 2**-11),
    "fp32": DType(4, "float32", "fp32", 2**-24),
    "tf32": DType(4, "float32", "fp32", 2**-11),  # fp32 data that tensor cores may shorten.
    "fp8e4m3": DType(1, "float8_e4m3fn", "fp8e4nv", 2**-4),
    "fp8e5m2": DType(1, "float8_e5m2", "fp8e5", 2**-3),
}
FP8 = ("fp8e4m3", "fp8e5m2")

# Listed in reverse so that float32 means fp32, not tf32.
TORCH_NAMES = {dtype.torch_name: name for name, dtype in reversed(DTYPES.items())}
ALIASES = TORCH_NAMES | {"half": "fp16", "float": "fp32", "fp8": "fp8e4m3"}


def canonical_dtype(spelling: str) -> str:
    """Our name for any accepted spelling. An unknown one comes back as it is."""
    name = spelling.lower().removeprefix("torch.")
    return ALIASES.get(name, name)


def stored_as(dtype: str) -> str:
    return "fp32" if dtype == "tf32" else dtype
