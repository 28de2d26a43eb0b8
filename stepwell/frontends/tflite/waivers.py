"""The options that converters leave unread on purpose. Any other that is unread refuses the model."""

from stepwell.frontends.tflite.node import CONVERTERS

waive = CONVERTERS.waive

# The tensors' own types, shapes and number say the same.
waive("*", "OutputType", "InDataType", "OutDataType", "OutType", "IdxOutType", "QuantizedBiasType")
waive("PACK UNPACK SPLIT SPLIT_V", "ValuesCount", "Num", "NumSplits")
waive("DEPTHWISE_CONV_2D", "DepthMultiplier")
waive("RESHAPE", "NewShape")

# These choose how LiteRT rounds on its way. Here the work is done in float32.
waive("*", "AsymmetricQuantizeInputs")
waive("ADD SUB", "PotScaleInt16")

# Subgraphs are found before any operator is converted, and a composite's decomposition defines it.
waive("IF CALL_ONCE", ".*SubgraphIndex")
waive("STABLEHLO_COMPOSITE", "Name", "CompositeAttributes", "CompositeAttributesFormat", "Version")

# LiteRT ignores these too.
waive("SPARSE_TO_DENSE", "ValidateIndices")
waive("BIDIRECTIONAL_SEQUENCE_LSTM", "input 4[0-7]")  # the weights of an auxiliary input that is not given
waive("BIDIRECTIONAL_SEQUENCE_RNN", "input 1[01]")
waive("TFLite_Detection_PostProcess", "_.*")  # what TensorFlow's node had besides
