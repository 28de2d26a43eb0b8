"""The attributes that converters may leave unread, each under the reason why it cannot change a result."""

from stepwell.frontends.stablehlo.node import CONVERTERS

# MLIR lets any tool drop an attribute that has a dialect's prefix.
CONVERTERS.waive("*", r"\w+\..*")

# They allow less accuracy than there always is here.
CONVERTERS.waive("*", "precision_config", "algorithm", "result_accuracy")

# Promises that would only allow a quicker way. Every sort here is stable.
CONVERTERS.waive("*", "indices_are_sorted", "unique_indices", "is_stable", "known_(non)?expanding_dimensions")

# Where an op runs, and how a kernel is called.
CONVERTERS.waive(
    "*", "sharding", "api_version", "backend_config", "has_side_effect", "(operand|result)_layouts"
)
CONVERTERS.waive("func.call", "no_inline", "(arg|res)_attrs")
CONVERTERS.waive("*", called_computations=[])

# Which buffers a kernel may overwrite.
CONVERTERS.waive("*", "output_operand_aliases")

# It repeats what the types say.
CONVERTERS.waive("stablehlo.map", "dimensions")

# The algorithm only says which random bits XLA would draw.
CONVERTERS.waive(
    "stablehlo.rng_bit_generator custom_call.stablehlo.dynamic_rng_bit_generator", "rng_algorithm"
)

# A composite means what its decomposition does, and the converter of its name does the same.
CONVERTERS.waive("stablehlo.composite", "composite_attributes", "decomposition", "version")
