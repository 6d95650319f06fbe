"""Reads what the compiler made of a plan."""

import hashlib
import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import astuple, dataclass
from typing import Any

from triton import knobs

from tuner.kernels.compiler import compile_launch
from tuner.kernels.config import Resources
from tuner.kernels.plan import Plan
from tuner.kernels.target import Target

SASS_LINE = re.compile(r"^\s*/\*[0-9a-f]{4,}\*/\s+((?:@!?\w+\s+)?([A-Z]\w*).*?;)", re.MULTILINE)
GCN_LINE = re.compile(r"^\t(([a-z]\w*).*)", re.MULTILINE)


@dataclass(frozen=True)
class MachineCode:
    resources: Resources  # The most that any of the plan's kernels takes.
    opcodes: Counter[str]  # By base mnemonic.
    listing: str
    code_hash: str  # Equal for plans with the same instructions and launch geometry.


def machine_code(plan: Plan, target: Target) -> MachineCode:
    """Compiles the plan if need be. Nothing here checks that it fits the target's shared memory."""
    digest, listings, usage = hashlib.sha256(), [], []
    opcodes: Counter[str] = Counter()
    for launch in plan.launches:
        compiled = compile_launch(launch, target)
        lines, resources = disassemble(compiled, target)
        usage.append(astuple(resources))
        opcodes.update(opcode for _, opcode in lines)
        listings.append("\n".join([f"// {compiled.name}", *(text for text, _ in lines)]))
        geometry = launch.programs, compiled.metadata.num_warps, compiled.metadata.shared
        digest.update(f"{listings[-1]}{geometry}".encode())
    resources = Resources(*map(max, zip(*usage, strict=True)))
    return MachineCode(resources, opcodes, "\n\n".join(listings), digest.hexdigest()[:16])


def disassemble(compiled: Any, target: Target) -> tuple[list[tuple[str, str]], Resources]:
    """Each instruction of any Triton kernel with its mnemonic, and what the kernel takes."""
    lines, registers, spills = (_read_sass if target.capability else _read_gcn)(compiled)
    return lines, Resources(compiled.metadata.shared, registers, spills)


def _read_sass(compiled: Any) -> tuple[list[tuple[str, str]], int, int]:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        command = [knobs.nvidia.cuobjdump.path, "-res-usage", "-sass", cubin.name]
        dump = subprocess.check_output(command, text=True)
    return SASS_LINE.findall(dump), _number("REG:", dump), _number("STACK:", dump)


def _read_gcn(compiled: Any) -> tuple[list[tuple[str, str]], int, int]:
    text = compiled.asm["amdgcn"]
    return GCN_LINE.findall(text), _number("; NumVgprs: ", text), _number("; ScratchSize: ", text)


def _number(label: str, text: str) -> int:
    return int(re.findall(rf"{label}(\d+)", text)[0])
