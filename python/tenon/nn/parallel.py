"""As torch.nn.parallel; see tenon.distributed."""

from ..distributed import DistributedDataParallel

__all__ = ["DistributedDataParallel"]
