"""What compiles, checks and times configs. Importing this imports neither torch nor Triton."""

from tuner.devices.device import Device
from tuner.runtime.gpu import find_target, present_target


def open_device(target_name: str | None = None) -> Device:
    """The current GPU if it is that target or none was named, and otherwise the offline device."""
    target = find_target(target_name)
    if target != present_target():
        from tuner.devices.offline import OfflineDevice

        return OfflineDevice(target)
    import torch

    from tuner.devices.cuda import CudaDevice

    return CudaDevice(torch.cuda.current_device(), target)
