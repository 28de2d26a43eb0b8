"""Convolutions, pooling, normalisation and attention."""

from tests.generators.tensorflow.writer import EXACT, LAYERS, keras, layers, raw, tf, v1


def keras_layers(w):
    message = w.stack((8,), layers.Dense(6, "relu"))
    update = w.stack((10,), layers.Dense(4, "tanh"))

    def message_passing(nodes, senders, receivers):
        messages = message(tf.concat([tf.gather(nodes, senders), tf.gather(nodes, receivers)], 1))
        return update(
            tf.concat([nodes, tf.math.unsorted_segment_mean(messages, receivers, tf.shape(nodes)[0])], 1)
        )

    w.both(
        "gnn_message_passing",
        "Gather, dense and unsorted mean with dynamic node and edge counts and isolated nodes.",
        message_passing,
        [
            {
                "nodes": w.floats(n, 4),
                "senders": w.ints(e, low=0, high=n),
                "receivers": w.ints(e, low=0, high=n),
            }
            for n, e in ((5, 9), (8, 4), (1, 1))
        ],
        LAYERS,
        freeze="functional",
    )
    w.both(
        "conv_bn_relu6_same_stride2",
        "SAME padding at stride 2 puts the odd pixel last; the batch is dynamic.",
        w.stack((8, 7, 3), layers.Conv2D(4, 3, 2, "same"), layers.BatchNormalization(), layers.ReLU(6.0)),
        [{"x": w.floats(n, 8, 7, 3) * 4} for n in (1, 3)],
        LAYERS,
        freeze="functional",
    )
    w.both(
        "depthwise_multiplier_pools",
        "Dilated depthwise convolution with multiplier 2, then SAME average and VALID max pools.",
        w.stack(
            (7, 7, 3),
            layers.DepthwiseConv2D(3, padding="same", depth_multiplier=2, dilation_rate=2),
            layers.AveragePooling2D(3, 2, "same"),
            layers.MaxPooling2D(2, 1),
        ),
        [{"x": w.floats(1, 7, 7, 3)}],
        LAYERS,
        freeze="functional",
    )
    w.both(
        "conv_transpose_same_valid",
        "Transposed convolutions at stride 2 with SAME and VALID padding.",
        w.stack(
            (3, 2, 3),
            layers.Conv2DTranspose(4, 3, 2, "same", activation="relu"),
            layers.Conv2DTranspose(2, (3, 2), 2),
        ),
        [{"x": w.floats(1, 3, 2, 3)}],
        LAYERS,
        freeze="functional",
    )
    w.both(
        "group_norm",
        "Keras group normalisation with three groups.",
        w.stack((3, 4, 6), layers.GroupNormalization(3)),
        [{"x": w.floats(2, 3, 4, 6)}],
        LAYERS,
        freeze="functional",
    )
    x = keras.Input((5, 8))
    attended = layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True)
    block = w.randomise(keras.Model(x, layers.LayerNormalization()(x + attended)))
    w.both(
        "attention_causal",
        "Two-head causal self-attention with a residual and layer normalisation.",
        lambda x: block(x),
        [{"x": w.floats(2, 5, 8)}],
        LAYERS,
        freeze="functional",
    )


def convolutions_and_pools(w):
    images = [{"x": w.floats(n, 5 + n, 8 - n, 4)} for n in (1, 2)]
    kernel, grouped, cube = w.floats(3, 2, 4, 3), w.floats(2, 2, 2, 6), w.floats(2, 2, 3, 1, 2)
    w.graph(
        "convolution_forms",
        "Dilated, grouped, explicitly padded, 1-D and 3-D convolutions.",
        lambda x: [
            tf.nn.conv2d(x, kernel, 1, "SAME", dilations=2),
            tf.nn.conv2d(x, grouped, 2, "VALID"),
            tf.nn.conv2d(x, kernel, [2, 1], [[0, 0], [1, 2], [0, 1], [0, 0]]),
            tf.nn.conv1d(x[:, 0], kernel[0], 2, "SAME"),
            tf.nn.conv3d(x[..., None], cube, [1, 1, 2, 1, 1], "SAME"),
            tf.nn.atrous_conv2d(x, kernel, 2, "SAME"),
            tf.nn.depthwise_conv2d(x, kernel, [1, 2, 2, 1], "SAME"),
        ],
        images,
        LAYERS,
    )

    def there_and_back(x):
        results = []
        for stride, padding in ((2, "SAME"), (3, "VALID"), (4, "SAME")):
            y = tf.nn.conv2d(x, kernel, stride, padding)
            results.append(tf.nn.conv2d_transpose(y, kernel / 8, tf.shape(x), stride, padding))
        volume = tf.nn.conv3d(x[..., None], cube, [1, 2, 2, 2, 1], "SAME")
        return *results, tf.nn.conv3d_transpose(volume, cube / 8, tf.shape(x[..., None]), 2, "SAME")

    w.graph(
        "conv_transpose_to_any_size",
        "The output's size is given, and need not be a multiple of the stride.",
        there_and_back,
        images,
        LAYERS,
    )
    scale, bias = w.floats(4), w.floats(4)
    w.graph(
        "pools_and_norms",
        "3-D pools, LRN, and batch norm on the batch's own statistics.",
        lambda x: [
            tf.nn.max_pool3d(x[..., None], 2, 2, "SAME"),
            tf.nn.avg_pool3d(x[..., None], 3, 2, "SAME"),
            raw.MaxPoolV2(input=x, ksize=[1, 3, 2, 1], strides=[1, 2, 2, 1], padding="SAME"),
            tf.nn.lrn(x, 1, 2.0, 0.3, 0.75),
            v1.nn.fused_batch_norm(x, scale, bias, is_training=True)[0],
            tf.nn.log_softmax(x),
            tf.nn.bias_add(tf.transpose(x, [0, 3, 1, 2]), bias, "NCHW"),
        ],
        images,
        LAYERS,
    )


def activations_after_a_norm(w):
    stats = [w.floats(4), w.floats(4), w.floats(4), w.floats(4) + 2.5]

    def activations(x):
        padded = tf.pad(x, [[0, 0], [1, 0], [0, 2], [0, 0]])
        y, _, _ = v1.nn.fused_batch_norm(padded, *stats, is_training=False)
        return tf.nn.elu(y), tf.exp(-tf.abs(y)), tf.nn.silu(y), tf.nn.gelu(y)

    w.both(
        "fused_batch_norm_activations",
        "Padding and fused batch norm feed ELU, exp, SiLU and exact GELU.",
        activations,
        [{"x": w.floats(1, 2, 3, 4)}],
        LAYERS,
        freeze="functional",
    )


def rarer_layers(w):
    kernel, ones, four = w.floats(2, 3, 3), [1, 1, 1, 1], [w.floats(3) + 3 for _ in range(4)]
    w.graph(
        "rarer_image_ops",
        "Pooling with positions, grey dilation, and running statistics.",
        lambda x: [
            *tf.nn.max_pool_with_argmax(x, 3, 2, "SAME"),
            tf.nn.max_pool_with_argmax(x, 2, 1, "VALID", include_batch_in_index=True)[1],
            tf.nn.dilation2d(x, kernel, ones, "SAME", "NHWC", [1, 2, 1, 1]),
            tf.linalg.cross(x, x[::-1] + 1),
            raw.Reverse(tensor=x, dims=[False, True, False, True]),
            *(
                y
                for share in (1.0, 0.25)
                for y in v1.nn.fused_batch_norm(x, *four, exponential_avg_factor=share)
            ),
        ],
        [{"x": w.floats(n, 4, 3 + n, 3)} for n in (1, 2)],
        LAYERS,
    )
    w.graph(
        "channel_pool_and_integer_dilation",
        "A max pool across the channels, and a dilation whose padding must not wrap around.",
        lambda x: [
            tf.nn.max_pool(x, [1, 1, 1, 3], [1, 1, 1, 3], "VALID"),
            tf.nn.dilation2d(x, w.ints(2, 3, 6), ones, "SAME", "NHWC", ones),
        ],
        [{"x": w.ints(n, 3, 4, 6)} for n in (1, 2)],
        EXACT,
    )


GROUPS = [keras_layers, convolutions_and_pools, activations_after_a_norm, rarer_layers]
