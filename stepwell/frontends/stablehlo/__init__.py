"""StableHLO programs: MLIR text and bytecode, and what `jax.export` gives.

`reader` has jaxlib parse a module and copies it into the plain classes of `program`. `node` runs the
converters in `ops` over it, and `importer` finds its inputs and outputs.
"""

from stepwell.frontends.stablehlo import ops, waivers  # noqa: F401
from stepwell.frontends.stablehlo.importer import call_module, import_model
from stepwell.frontends.stablehlo.node import CONVERTERS

__all__ = ["CONVERTERS", "call_module", "import_model"]
