"""The PyTorch frontend: `.pt2` files, exported programs and modules.

Only `tracing/` and `backend/` import torch. A file whose ops all have converters is read without it.
"""

from stepwell.frontends.torch import ops  # noqa: F401
from stepwell.frontends.torch.importer import import_model
from stepwell.frontends.torch.node import CONVERTERS

__all__ = ["CONVERTERS", "import_model"]
