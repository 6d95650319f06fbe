"""The GPUs of this machine, as one device."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tuner.devices.compiling import Compilers
from tuner.devices.cuda import CudaDevice
from tuner.devices.device import Device
from tuner.devices.gpu import Gpu
from tuner.devices.team import Team
from tuner.devices.workers import usable_cores
from tuner.kernels.target import Target

GpuClass: TypeAlias = Callable[[int, Target], Gpu]


class CudaShare(CudaDevice):
    """One of several GPUs, which compiles on its share of the machine's cores."""

    def __init__(self, index: int, target: Target, cores: int, gpu_class: GpuClass = Gpu) -> None:
        super().__init__(index, target, gpu_class)
        self.width = max(1, cores - 1)
        self._compilers = Compilers(target, self.width, for_gpu=True)


def open_gpus(target: Target, indices: Sequence[int], gpu_class: GpuClass = Gpu) -> Device:
    if len(indices) == 1:
        return CudaDevice(indices[0], target, gpu_class)
    cores = usable_cores() // len(indices)
    return Team([CudaShare(index, target, cores, gpu_class) for index in indices])
