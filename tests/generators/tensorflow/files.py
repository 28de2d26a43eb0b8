"""SavedModels, their signatures and variables, and ops that nothing defines."""

from functools import partial

from tests.generators.tensorflow.writer import EXACT, LAYERS, graph_def, i32, keras, layers, tf, v1
from tests.generators.tflite.builder import Graph, Tensor, model_table, packed


def signatures(w):
    model = w.randomise(
        keras.Sequential(
            [
                keras.Input((6, 6, 2), name="image"),
                layers.Conv2D(3, 3, activation="relu"),
                layers.BatchNormalization(),
                layers.Flatten(),
                layers.Dense(4, "softmax"),
            ]
        )
    )
    w.saved_model(
        "saved_model_keras_variables",
        "A Keras export whose weights live in the variables folder.",
        partial(model.export, verbose=False),
        [{"image": w.floats(n, 6, 6, 2)} for n in (1, 3)],
    )
    module = tf.Module()
    module.weights, module.shift = tf.Variable(w.floats(3, 2)), tf.Variable(w.floats(2))
    spec = tf.TensorSpec([None, 3], name="features")
    serve = tf.function(
        lambda x, ids: {
            "total": tf.math.segment_sum(x @ module.weights, ids),
            "each": x @ module.weights + module.shift,
        },
        autograph=False,
    )
    other = tf.function(lambda x: {"embedding": -x @ module.weights}, autograph=False)
    signatures = {
        "embed": other.get_concrete_function(spec),
        "serving_default": serve.get_concrete_function(spec, tf.TensorSpec([None], tf.int32, "group")),
    }
    w.saved_model(
        "saved_model_two_signatures",
        "serving_default is chosen over another signature, and its outputs sort by key.",
        lambda path: tf.saved_model.save(module, path, signatures),
        [{"features": w.floats(len(g), 3), "group": i32(g)} for g in ([0, 0, 2], [0, 1])],
    )


def variables(w):
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    recurrent = layers.Bidirectional(layers.GRU(2))(layers.Embedding(6, 3, mask_zero=True)(tokens))
    model = w.randomise(keras.Model(tokens, recurrent))
    w.saved_model(
        "saved_model_masked_gru",
        "An embedding and a masked, bidirectional GRU, whose loops read variables.",
        lambda path: model.export(path, verbose=False),
        [{"tokens": i32(t)} for t in ([[3, 1, 0], [5, 2, 4]], [[2, 0]])],
        LAYERS,
    )

    module = tf.Module()
    module.total, module.calls = tf.Variable(w.floats(2)), tf.Variable(0)
    module.scale = tf.constant(w.floats(2))

    @tf.function(autograph=False, input_signature=[tf.TensorSpec([2], name="x")])
    def accumulate(x):
        before = module.total + 0
        module.total.assign(module.total * 0.5 + x * module.scale)
        return {"before": before, "after": module.total + 0, "calls": module.calls.assign_add(1)}

    w.saved_model(
        "saved_model_state",
        "Variables that the model writes keep their values between calls.",
        lambda path: tf.saved_model.save(module, path, accumulate),
        [{"x": w.floats(2)} for _ in range(3)],
    )

    def save_v1(path):
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder(tf.float32, [None, 3], "input")
            weights = v1.Variable(w.floats(3, 2), name="weights", use_resource=False)
            bias = v1.Variable(w.floats(2), name="bias", use_resource=True)
            y = x @ weights * v1.placeholder_with_default(2.0, []) + bias
            session.run(v1.global_variables_initializer())
            v1.saved_model.simple_save(session, path, {"features": x}, {"scores": y})

    w.saved_model(
        "saved_model_v1",
        "A TensorFlow 1 export, with a reference variable and a resource variable.",
        save_v1,
        [{"features": w.floats(n, 3)} for n in (1, 2)],
    )


def unknown_ops(w):
    run = {"x": w.floats(3)}
    proto, outputs = graph_def(tf.tanh, [run])
    proto.node[1].op = "HouseBlend"
    w.graph_file(
        "refuse_unknown_op",
        "An op that TensorFlow does not define is named in the error.",
        proto,
        outputs,
        [],
        refuse=["HouseBlend"],
    )
    custom = Graph(Tensor("float32", (3,), name="x"))
    custom.op("HouseBlend", custom.inputs)
    content = packed(model_table(custom))
    w.lite_file(
        "refuse_custom_op", "A custom operator is named in the error.", content, [run], EXACT, ["HouseBlend"]
    )


GROUPS = [signatures, variables, unknown_ops]
