"""The `tile` axis: how a stage gets from shared memory into the sums."""

from tuner.kernels.staged.tiles.base import TileMatmul
from tuner.kernels.staged.tiles.lanes import Interleaved, PlaneVec
from tuner.kernels.staged.tiles.mma import Mma
from tuner.kernels.staged.tiles.register import Register
from tuner.kernels.staged.tiles.wgmma import Wgmma

KINDS: tuple[type[TileMatmul], ...] = (Wgmma, Mma, Register, PlaneVec, Interleaved)
TILES = {kind.name: kind for kind in KINDS}
