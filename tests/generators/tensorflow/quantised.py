"""The TFLite converter's quantised forms."""

# The Writer calls each function before the loop that made it moves on.

from tests.generators.tensorflow.writer import EXACT, LAYERS, layers, tf


def quantised(w):
    def images(*shape, batches=(1, 1)):
        return [{"x": w.floats(n, *shape)} for n in batches]

    def classifier():
        return w.stack(
            (8, 8, 3),
            layers.Conv2D(6, 3, 2, "same"),
            layers.BatchNormalization(),
            layers.ReLU(6.0),
            layers.DepthwiseConv2D(3, padding="same", activation="relu"),
            layers.Conv2D(8, 1),
            layers.GlobalAveragePooling2D(),
            layers.Dense(5),
        )

    w.lite(
        "float16_weights",
        "Weights stored as float16 pass through DEQUANTIZE.",
        classifier(),
        images(8, 8, 3),
        LAYERS,
        quantise="float16",
    )
    w.lite(
        "dynamic_range_dense",
        "A dense layer with int8 weights and float activations.",
        w.stack((48,), layers.Dense(24)),
        images(48, batches=(1, 4)),
        quantise="dynamic",
    )
    w.lite(
        "dynamic_range_conv",
        "A convolution with per-channel int8 weights and float activations.",
        w.stack((5, 5, 8), layers.Conv2D(16, 3)),
        images(5, 5, 8),
        quantise="dynamic",
    )
    for name, about, shape, stack in [
        (
            "conv",
            "A strided per-channel convolution pads with the input's zero point.",
            (7, 6, 3),
            [layers.Conv2D(4, 3, 2, "same", activation="relu6")],
        ),
        (
            "depthwise",
            "Depthwise scales run along the last weight axis.",
            (6, 6, 3),
            [layers.DepthwiseConv2D(3, padding="same", depth_multiplier=2)],
        ),
        ("fully_connected", "A fully connected layer with an int32 bias.", (12,), [layers.Dense(16)]),
        (
            "mean",
            "A spatial mean rescales to its own output range.",
            (5, 5, 8),
            [layers.GlobalAveragePooling2D()],
        ),
        ("softmax", "Softmax writes at scale 1/256 and zero point -128.", (4, 6), [layers.Softmax()]),
        ("logistic", "The logistic function on stored integers.", (64,), [layers.Activation("sigmoid")]),
        (
            "average_pool",
            "A SAME average pool divides by the number of real pixels.",
            (5, 6, 3),
            [layers.AveragePooling2D(3, 2, "same")],
        ),
    ]:
        w.lite(f"int8_{name}", about, w.stack(shape, *stack), images(*shape), quantise="int8")
    w.lite(
        "int8_max_pool",
        "A max pool keeps stored values as they are.",
        lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME"),
        images(5, 6, 3),
        EXACT,
        quantise="int8",
    )
    w.lite(
        "int8_add",
        "A broadcast add of inputs with different scales and zero points.",
        tf.add,
        [{"a": w.floats(4, 5, 3), "b": w.floats(5, 1) * 0.3 + 0.5} for _ in range(2)],
        quantise="int8",
    )
    w.lite(
        "int8_classifier_dynamic_batch",
        "A fully int8 network with a dynamic batch.",
        classifier(),
        images(8, 8, 3, batches=(1, 4)),
        quantise="int8",
    )
    w.lite(
        "int8_float_edges",
        "QUANTIZE and DEQUANTIZE wrap an int8 body.",
        w.stack((6,), layers.Dense(8, "relu"), layers.Dense(5)),
        images(6, batches=(4, 4)),
        quantise="int8",
        io="float32",
    )
    w.lite(
        "int16_conv_dense",
        "int16 activations with int8 weights and int64 biases.",
        w.stack((5, 5, 2), layers.Conv2D(3, 3, activation="relu"), layers.Flatten(), layers.Dense(8)),
        images(5, 5, 2),
        quantise="int16",
    )
    w.lite(
        "fake_quant_to_few_bits",
        "Fake quantisation becomes tensors of 2 and 4 bits, whose range limits the values.",
        lambda x: [
            tf.quantization.fake_quant_with_min_max_args(x, -1, 1, bits, narrow_range)
            for bits in (2, 4)
            for narrow_range in (False, True)
        ],
        images(9, batches=(3,)),
    )


GROUPS = [quantised]
