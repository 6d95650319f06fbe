"""What can go wrong with a store. Each message is one line and holds no password."""

from tuner.kernels.errors import TunerError


class StoreError(TunerError):
    """A store that can't be opened, read or written. It has been left as it was."""


class StoreMissing(StoreError):
    """Nothing has been stored at this location yet."""


class StoreBusy(StoreError):
    """Another process held the lock for longer than the caller would wait."""
