"""The attributes that converters leave unread on purpose. Any other that is unread refuses the model."""

from stepwell.frontends.onnx.node import CONVERTERS


def waive(kinds: str, *names: str, **idle_values: object) -> None:
    """Waive these for the ops of the standard domain and of `com.microsoft` alike."""
    spellings = [domain + kind for kind in kinds.split() for domain in ("", "com.microsoft.")]
    CONVERTERS.waive(" ".join(spellings), *names, **idle_values)


# The standard keeps these names for tools' own notes.
waive("*", "__.*")

# The weights' shapes say the same.
waive("Conv ConvTranspose ConvInteger QLinearConv DeformConv FusedConv", "kernel_shape")
waive("RNN GRU LSTM DynamicQuantizeLSTM", "hidden_size")

# The elements' own type says the same.
waive("SequenceEmpty", "dtype")

# Only the float8 types have a use for these.
waive("Cast CastLike QuantizeLinear", "saturate", "round_mode")

# These ask for a precision, and get float32 or better.
waive(
    "LayerNormalization RMSNormalization SimplifiedLayerNormalization GroupNormalization Range", "stash_type"
)

# A sorted result is one of those allowed.
waive("TopK", "sorted")

# Each of these is read in the forms of its op in which it has an effect.
waive("If", "then_branch", "else_branch")
waive("BatchNormalization", "momentum")
waive("Dropout", "ratio", "seed")
waive("Gemm FusedGemm", "beta")
waive("MaxPool", "storage_order")
waive("Pad", "value")
waive("QuantizeLinear", "output_dtype")
waive("Resize", "keep_aspect_ratio_policy")
waive("SplitToSequence", "keepdims")
waive("TfIdfVectorizer", "weights", "max_skip_count", "max_gram_length")
waive("Attention QAttention MultiHeadAttention", "mask_filter_value", "rotary_embedding_dim")
waive("Attention", "q_num_heads", "kv_num_heads")
waive("GroupQueryAttention", "rotary_interleaved", "smooth_softmax", "(q|k|qk)_norm_epsilon", "qk_output")
waive("GroupQueryAttention", "input [789]")  # the tables and positions of a node that does not rotate
waive("EmbedLayerNormalization", "input 4")  # the table of segments that are not given
CONVERTERS.waive("ai.onnx.ml.LabelEncoder", "default_string")
CONVERTERS.waive("ai.onnx.ml.Imputer", imputed_value_floats=[], imputed_value_int64s=[])
CONVERTERS.waive("ai.onnx.ml.SVMClassifier", "prob_[ab]", "support_vectors")
CONVERTERS.waive("ai.onnx.ml.SVMRegressor", "support_vectors")

# ONNX Runtime ignores these too.
waive("EmbedLayerNormalization", "mask_index_type")
waive("FusedGemm", "activation_gamma")
CONVERTERS.waive("com.microsoft.RotaryEmbedding", "scale")

# ONNX Runtime's optimiser spells out these defaults, of features that are not supported.
waive(
    "GroupQueryAttention",
    k_quant_type=b"NONE",
    v_quant_type=b"NONE",
    kv_cache_bit_width=0,
    sliding_window_cache=0,
)
waive("MatMulNBits", weight_prepacked=0)
waive("RotaryEmbedding", is_packed_batching=0)

# How the model was trained, and how often its training rows reached each node.
CONVERTERS.waive("ai.onnx.ml.LinearClassifier", "multi_class")
CONVERTERS.waive("*", "nodes_hitrates(_as_tensor)?")
