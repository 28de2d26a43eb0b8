"""The attributes and inputs that converters leave unread on purpose. Any other refuses the model."""

from stepwell.frontends.tensorflow.translation import CONVERTERS

waive = CONVERTERS.waive

# TensorFlow keeps these names for its own tools' notes.
waive("*", "_.*")

# The operands' own types, shapes and number say the same.
waive("*", "T[a-z_]*", "TI", "U", "N", "Index", "SrcT", "(element_)?dtype", "(index|shape)_type")
waive("AccumulateNV2 PlaceholderWithDefault VarHandleOp Variable VariableV2", "shape")
waive("Case While", "output_shapes")
waive("SplitV", "num_split")
waive("TensorArrayGatherV3 TensorArrayConcatV3 TensorListConcat", "element_shape(_except0)?")
waive("TensorListFromTensor TensorListSplit", "input 1")
waive("TensorListScatter TensorListScatterV2", "input 2")
waive("TensorListConcatV2", "input [12]")
waive("MutableHashTableOfTensorsV2", "value_shape")

# Calls, branches and loops have been recovered before any node is converted.
waive("Identity", "frame_name", "is_constant", "num_outs")
waive("IdentityN", "f", "config", "config_proto", "executor_type")
waive("Case While", "then_branch", "else_branch", "branches", "cond", "body")

# Where and how the op is to run, and where its state is kept.
waive("*", "use_cudnn_on_gpu", "parallel_iterations", "use_locking", "allowed_devices")
waive("*", "container", "shared_name", "use_node_name_sharing", "debug_name")
waive("TensorArrayV3", "clear_after_read", "identical_element_shapes", "tensor_array_name")
waive("MutableDenseHashTableV2", "initial_num_buckets", "max_load_factor")
waive("EmptyTensorList", "input 1")  # the most elements

# A TensorArray's contents travel on its flow, and not with its handle.
waive("TensorArrayReadV3 TensorArraySizeV3 TensorArrayGatherV3 TensorArrayConcatV3", "input 0")
waive("TensorArraySplitV3", "input [03]")

# These serve training, or only show values.
waive("*", "grad_[abxy]", "sparse_gradient")
waive("Assert CheckNumerics CheckNumericsV2 PreventGradient", "message", "summarize", r"input [1-9]\d*")
waive("Print DebugIdentity DebugIdentityV2", ".*")

# What these allow or leave open is an error here, or is settled.
waive("*", "validate_indices", "validate_shape", "bad_indices_policy", "incompatible_shape_error")
waive("TopK TopKV2", "sorted")
waive("Empty", "init")

# Each of these is read in the forms of its op in which it has an effect.
waive("*", "explicit_paddings")
waive("MaxPool MaxPoolV2", "padding")
waive("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", "exponential_avg_factor")

# The program states its own types and effects, and runs on the CPU whichever platform it names.
waive(
    "XlaCallModule",
    "version|Sout|disabled_checks|has_token_input_output|use_shardy_partitioner",
    dim_args_spec=[],
    function_list=[],
)
