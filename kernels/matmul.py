"""The problem `out[m,n] = act(a[m,k] @ b[k,n] * scales + bias)`, for each matrix of a batch."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

from tuner.kernels import notation
from tuner.kernels.dtypes import FP8, canonical_dtype, stored_as
from tuner.kernels.errors import BadInput
from tuner.kernels.problem import TensorProblem
from tuner.kernels.view import Operands, View

# n is row-major, t is a transposed view, and s is contiguous along neither axis.
LAYOUTS = tuple(a + b for a in "nts" for b in "nts")


@dataclass(frozen=True)
class Matmul(TensorProblem):
    op: ClassVar[str] = "matmul"

    m: int
    n: int
    k: int
    batch: int = 1
    broadcast: str = ""  # The operand, a or b, that the whole batch shares.
    b_dtype: str = ""  # This and the next two are for fp8; empty means the default.
    out_dtype: str = ""
    scale: str = "tensor"

    def __post_init__(self) -> None:
        dtype, b_dtype, out_dtype = map(canonical_dtype, (self.dtype, self.b_dtype, self.out_dtype))
        self._settle(
            dtype=dtype,
            layout=self.layout or "nt",
            b_dtype="" if b_dtype == dtype else b_dtype,
            out_dtype="" if out_dtype == ("bf16" if dtype in FP8 else dtype) else out_dtype,
        )
        self._check(m=self.m, n=self.n, k=self.k, batch=self.batch)
        notation.expect("layout", self.layout, LAYOUTS, BadInput)
        notation.expect("broadcast", self.broadcast, ("", "a", "b"), BadInput)
        notation.expect("scale", self.scale, ("tensor", "row"), BadInput)
        if self.batch == 1:
            self._settle(broadcast="")
        if dtype in FP8:
            self._check_fp8()
        elif self.b_dtype or self.out_dtype or self.scale != "tensor":
            raise BadInput(f"b_dtype, out_dtype and scale are for fp8, not for dtype={dtype}.")
        m, n, k = self.m, self.n, self.k
        self._check_elements(self.batch * m * k, self.batch * k * n, self.batch * m * n)

    def _check_fp8(self) -> None:
        notation.expect("b_dtype", self.b_dtype, ("", *FP8), BadInput)
        notation.expect("out_dtype", self.out_dtype or "bf16", ("bf16", "fp16", "fp32"), BadInput)
        if self.dtype == "fp8e5m2" and not self.b_dtype:
            raise BadInput("only one operand may be fp8e5m2. Add b_dtype=fp8e4m3.")
        if self.batch > 1 or self.act:
            raise BadInput("an fp8 matmul has no batch and no act.")

    @classmethod
    def of(cls, operands: Operands, *, act: str = "", tf32: bool = False) -> Self:
        """The problem that a call poses.

        `a`, `b` and `out` have three axes, the batch first; a shared operand has stride 0 there.
        `out` is contiguous along its last axis. `bias`, `scale_a` and `scale_b` have one axis.
        """
        a, b, out = operands["a"], operands["b"], operands["out"]
        batch, m, k = a.shape
        a_layout, b_layout = _layout(a, k_axis=2), _layout(b, k_axis=1)
        scaled = a.dtype in FP8
        per_row = scaled and max(operands["scale_a"].span, operands["scale_b"].span) > 1
        problem = cls(
            m,
            b.shape[2],
            k,
            batch,
            broadcast="b" if b.strides[0] == 0 else "a" if a.strides[0] == 0 else "",
            b_dtype=b.dtype if scaled else "",
            out_dtype=out.dtype if scaled else "",
            scale="row" if per_row else "tensor",
            dtype="tf32" if tf32 and a.dtype == "fp32" else a.dtype,
            layout=a_layout + b_layout,
            bias=int("bias" in operands),
            act=act,
        )
        axes = {"a": 1 if a_layout == "t" else 2, "b": 1 if b_layout == "t" else 2, "out": 2}
        return problem._aligned_as(operands, axes)

    @property
    def rows(self) -> int:
        return self.m

    def with_rows(self, rows: int) -> Self:
        return replace(self, m=rows)

    @property
    def depth(self) -> int:
        return self.k

    @cached_property
    def narrowest_input_bytes(self) -> int:
        """The widest access that both matrices allow."""
        views = self.operands()
        sides = zip("ab", self.layout, strict=True)
        return min(views[name].vector_bytes(1 if layout == "t" else 2) for name, layout in sides)

    def operands(self) -> dict[str, View]:
        scaled, dtype = self.dtype in FP8, stored_as(self.dtype)
        out_dtype = self.out_dtype or ("bf16" if scaled else dtype)
        views = [
            self._matrix("a", dtype, self.m, self.k, self.layout[0]),
            self._matrix("b", self.b_dtype or dtype, self.k, self.n, self.layout[1]),
        ]
        if scaled:
            m, n = (self.m, self.n) if self.scale == "row" else (1, 1)
            views += [View.dense("scale_a", "fp32", [m]), View.dense("scale_b", "fp32", [n])]
        if self.bias:
            views.append(View.dense("bias", out_dtype, [self.n]))
        views.append(self._matrix("out", out_dtype, self.m, self.n, "n"))
        return {view.buffer: view for view in views}

    def _matrix(self, name: str, dtype: str, rows: int, columns: int, layout: str) -> View:
        order = (0, 2, 1) if layout == "t" else (0, 1, 2)
        view = View.dense(name, dtype, (self.batch, rows, columns), order, self.align)
        strides = [stride * (2 if layout == "s" else 1) for stride in view.strides]
        return replace(view, strides=(0 if name == self.broadcast else strides[0], *strides[1:]))


def _layout(matrices: View, k_axis: int) -> str:
    if any(matrices.shape[axis] > 1 and matrices.strides[axis] == 0 for axis in (1, 2)):
        return "s"  # An expanded row or column, which copy engines are not made for.
    # A single row or column fits both letters. The one that is contiguous along K is faster.
    letters = {1: "t", 2: "n"}
    return next((letters[x] for x in (k_axis, 3 - k_axis) if matrices.is_contiguous_along(x)), "s")
