"""The attributes and inputs that converters leave unread on purpose. Any other refuses the model."""

from stepwell.frontends.paddle.op import CONVERTERS

waive = CONVERTERS.waive


def _ending_in(*suffixes: str) -> str:
    return " ".join(kind for kind in CONVERTERS.converters if kind.removesuffix("_v2").endswith(suffixes))


# Notes for Paddle's own tools and for training.
waive("*", "op_(role|role_var|namescope|device|callstack|dist_attr)", "struct_name", "name", "chunk_id")
waive(
    "*", "@.+@", "origin_(program_)?id", "stop_gradient", "persistable", "trainable", "inplace", "is_inplace"
)
waive("*", "momentum", "MomentumTensor", "moving_rate", "InAccum", "InState", is_test=True)

# Where and by which library the op is to run.
waive("*", "place", "(dst_)?place_type", "force_cpu", "use_(cudnn|mkldnn|onednn|quantizer|addto|xpu)")
waive("*", "(mkldnn|onednn)_data_type", "exhaustive_search", "workspace_size_MB", "im2col_step")

# What calibration has found, for a later tool to quantise with.
waive(
    "*",
    r"(out|[A-Z]\w*|\w+\d)_threshold",
    r"(out_|.+\.)(min|max)",
    "with_quant_attr",
    "skip_quant",
    "quantization_type",
)
waive("*", "(activation_|weight_)bits", "bit_length")

# oneDNN's scales and fusions, where they do nothing.
waive("*", Scale_x=1.0, Scale_y=1.0, Scale_in=1.0, Scale_out=1.0, Scale_in_eltwise=1.0, Scale_weights=[1.0])
waive(
    "*", "fuse_brelu_threshold", "force_fp32_output", scale_x=1.0, scale_y=1.0, scale_out=1.0, head_number=1
)
waive("*", scale_in=1.0, scale_in_eltwise=1.0, scale_weights=[1.0])
waive("mul", scale_y=[1.0])
waive("fused_matmul", scale_in_eltwise=0.0)
waive("fused_transpose", "data_format", scale=1.0, shift=0.0, output_data_type="")
waive("fused_transpose", output_data_type="fp32")
waive("fused_conv2d_add_act", split_channels=[])
waive("multihead_matmul", transpose_q=False, transpose_k=True, transpose_v=False, transpose_K=True)
waive(
    _ending_in("conv2d", "conv3d", "d_transpose", "_transpose_bias"),
    "fuse_(alpha|beta)",
    fuse_relu=False,
    fuse_activation="",
)

# The operands' own types, shapes and number say the same.
waive("*", "in_dtype", "infer_flags", out_dtype=-1)
waive("split split_with_num unstack", "num")
waive("self_dp_attention", "head_number")
waive("rnn", "input_size", "hidden_size")
waive("yolo_box", "class_num")
waive("expand_as expand_as_v2", "target_shape")
waive("repeat_interleave repeat_interleave_with_tensor_index", "output_size", "[rR]epeats")
waive("unpool unpool3d", "ksize", "strides", "paddings?", "unpooling_type")
waive("unpool", data_format="NCHW")
waive("unpool3d", data_format="NCDHW")
waive("create_array set_value", "dtype")
waive("one_hot one_hot_v2", dtype=5)

# These ask for fewer results, or allow them in any order.
waive("unique unique_consecutive", "return_(index|inverse|counts)", "is_sorted")
waive("topk top_k_v2 argsort", "sorted", "stable")

# The block, the variables that it uses, and the tensor that a result is written over are known already.
waive("if while conditional_block conditional_block_infer", "sub_block", "X", "Input", "fake_false_branch")
waive("while conditional_block conditional_block_infer", "is_scalar_condition", "skip_eager_deletion_vars")
waive("assign_out", "input 1")
waive("assign_value", "input 0")
waive("read_from_array", "X_W")

# These only show values.
waive("print", "first_n", "message", "summarize", "print_.*", "is_forward")
waive("assert", "summarize", "Data", "input 1")

# These serve training alone.
waive("dropout", "seed", "fix_seed", "Seed", "input 1")
waive("rnn", "dropout_prob", "seed", "input 4")
waive("embedding lookup_table lookup_table_v2", "(is_)?sparse", "is_distributed", "remote_prefetch", "entry")
waive("lookup_table", "entry_config", "table_class", "grad_inplace")
waive("fake_quantize_range_abs_max fake_quantize_moving_average_abs_max", "window_size", "Iter", "input [23]")
waive("gather", "overwrite")
waive("p_norm", "epsilon")
waive("norm batch_norm sync_batch_norm", "is_test")
waive("moving_average_abs_max_scale fake_quantize_dequantize_moving_average_abs_max", "input [123]")

# Paddle ignores these too.
waive("softmax log_softmax transpose transpose2", "data_format")
waive("quantize_linear dequantize_linear", "ZeroPoint", "input [234]", "qmin")
waive("bitwise_left_shift", "is_arithmetic")
waive(_ending_in("_interp"), "interp_method")
waive("lp_pool2d", "pooling_type", global_pooling=False, adaptive=False)
waive("uniform_random", "diag_val")

# Each of these is read in the forms of its op in which it has an effect.
waive("dropout", "p", "dropout_prob", "input 2")
waive("prelu", "data_format")
waive("batch_norm sync_batch_norm", "use_global_stats")
waive("softmax log_softmax", "axis")
waive("full fill_constant fill_constant_batch_size_like", "value", "str_value")
waive("set_value", r"(\w+_)?values", "shape")
waive("split", "sections")
waive("slice", "axes", "ends", "EndsTensor(List)?")
waive("pad2d pad3d", "value", "pad_value")
waive("diag diag_v2", "padding_value")
waive("put_along_axis", "[iI]nclude_self")
waive("var std", "correction")
waive("yolo_box", "iou_aware_factor")
waive("matrix_nms", "gaussian_sigma")
waive("box_coder", "variance", "axis")
waive("prior_box", "flip", "min_max_aspect_ratios_order")
waive("multiclass_nms3", "RoisNum", "input 2")
waive("quantize_linear dequantize_linear", "Scale", "input 1", "quant_axis", "qmax", "round_type")
waive(
    _ending_in("conv2d", "conv3d", "d_transpose", "_transpose_bias", "_add_act", "d_fusion"),
    "paddings",
    "dilations",
)
waive(_ending_in("_interp", "_antialias"), "out_[dhw]", "scale", "align_mode")
waive(_ending_in("pool2d", "pool3d", "_with_index"), "kernel_size", "ksize", "input 1", "strides", "paddings")
waive(
    _ending_in("pool2d", "pool3d", "_with_index"), "padding_algorithm", "ceil_mode", "exclusive", "dilations"
)
waive("pool2d pool3d max_pool2d_with_index max_pool3d_with_index", "adaptive")
