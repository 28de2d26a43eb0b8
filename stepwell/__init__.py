"""An MLIR-style tensor compiler: trained models in, fast CPU code out."""

from stepwell.api import evaluate, import_model, parse
from stepwell.errors import StepwellError

__all__ = ["StepwellError", "evaluate", "import_model", "parse"]
