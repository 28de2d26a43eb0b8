"""What happens as a SavedModel loads, and the state that random ops and variables keep from then on."""

import os
import shutil

import numpy as np

from tests.generators.tensorflow.writer import EXACT, LAYERS, i32, raw, tf, v1


def version_1(w, name, about, build, runs, tol=LAYERS):
    """`build` gives the inputs, the outputs, and the options of the graph that is saved."""
    path = w.folder("tensorflow", name) / "model"
    with tf.Graph().as_default(), v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session:
        inputs, outputs, options = build()
        session.run(v1.global_variables_initializer())
        signature = v1.saved_model.predict_signature_def(inputs, outputs)
        builder = v1.saved_model.Builder(str(path))
        builder.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature}, **options)
        builder.save()
    with tf.Graph().as_default(), v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session:
        v1.saved_model.load(session, ["serve"], str(path))

        def execute(run):
            return session.run(
                [outputs[key].name for key in sorted(outputs)], {inputs[k].name: run[k] for k in run}
            )

        w.finish(path, about, runs, f"tensorflow {tf.__version__}", execute, tol)


def initialisers(w):
    def main_op():
        ids = v1.placeholder(tf.int32, [None], "ids")
        weights = v1.Variable(w.floats(3), name="weights", use_resource=False)
        local = v1.Variable(w.floats(3), collections=[v1.GraphKeys.LOCAL_VARIABLES], use_resource=True)
        table = v1.lookup.StaticHashTable(
            v1.lookup.KeyValueTensorInitializer(i32([7, -2, 4]), i32([2, 0, 1])), 1
        )
        v1.lookup.StaticHashTable(v1.lookup.KeyValueTensorInitializer(["unused"], i32([2])), 1)
        setup = tf.group(
            v1.assign_add(weights, weights * 2), v1.local_variables_initializer(), v1.tables_initializer()
        )
        calls = v1.Variable(0.0, name="calls", use_resource=False)
        outputs = {"y": tf.gather(weights + local, table.lookup(ids)), "calls": v1.assign_add(calls, 1.0)}
        return {"ids": ids}, outputs, {"main_op": setup}

    about = (
        "The main op changes a reference variable, sets a local one and fills tables; a call counts itself."
    )
    version_1(
        w, "saved_model_main_op", about, main_op, [{"ids": i32(ids)} for ids in ([4, 7, 9, -2, -5], [7])]
    )

    def partitioned():
        x, parts = v1.placeholder(tf.float32, [None, 130], "x"), v1.fixed_size_partitioner(2)
        with tf.device("/cpu:1"):
            bias = v1.get_variable("bias", initializer=w.floats(2))
        weights = v1.get_variable("weights", [130, 2], partitioner=parts)
        return {"x": x}, {"y": x @ weights + bias}, {}

    about = "A variable is stored in slices, and the checkpoint has a shard for each device."
    version_1(w, "saved_model_partitioned", about, partitioned, [{"x": w.floats(1, 130)}])

    module = tf.Module()
    module.weights = tf.Variable(w.floats(6, 8))
    module.table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, [-1.0, -2.0])
    module.table.insert(np.int64([5, 3]), w.floats(2, 2))

    @tf.function(autograph=False, input_signature=[tf.TensorSpec([None, 2], tf.int64, "ids")])
    def look_up(ids):
        return {
            "found": module.table.lookup(ids),
            "rows": tf.gather(module.weights, ids),
            "size": module.table.size(),
        }

    policy = tf.train.experimental.MaxShardSizePolicy(max_shard_size=100)
    w.saved_model(
        "saved_model_small_shards",
        "A variable is cut across shards, and a table of vectors is restored from the checkpoint.",
        lambda path: tf.saved_model.save(
            module, path, look_up, tf.saved_model.SaveOptions(experimental_sharding_callback=policy)
        ),
        [{"ids": np.int64([[3, 0], [5, 4]])}],
    )


def tables(w):
    source = w.folder("tensorflow", "vocabulary") / "items.txt"
    source.write_text("70,5\n-3,6\n12,7\n")

    def from_text(value_index):
        return tf.lookup.TextFileInitializer(
            os.path.relpath(source), tf.int64, 0, tf.int64, value_index, delimiter=","
        )

    module = tf.Module()
    module.listed = tf.lookup.StaticHashTable(from_text(tf.lookup.TextFileIndex.LINE_NUMBER), -1)
    module.dense = tf.lookup.experimental.DenseHashTable(
        tf.int64, tf.float32, 0.5, -1, -2, initial_num_buckets=8
    )
    module.dense.insert(np.int64([12, 0, 70]), w.floats(3))
    module.dense.erase(np.int64([70]))

    @tf.function(autograph=False, input_signature=[tf.TensorSpec([None], tf.int64, "ids")])
    def look_up(ids):
        return {
            "listed": module.listed.lookup(ids),
            "dense": module.dense.lookup(ids),
            "size": module.dense.size(),
        }

    runs = [{"ids": np.int64([12, 70, 0, -3, 99])}]
    about = "One table is filled from an asset, and one is restored bucket by bucket."
    w.saved_model("saved_model_tables", about, lambda path: tf.saved_model.save(module, path, look_up), runs)

    def with_asset():
        ids = v1.placeholder(tf.int64, [None], "ids")
        found = v1.lookup.StaticHashTable(from_text(1), -1).lookup(ids)
        assets = v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS)
        return {"ids": ids}, {"y": found}, {"main_op": v1.tables_initializer(), "assets_collection": assets}

    version_1(
        w, "saved_model_v1_asset", "A table's keys and values are fields of an asset.", with_asset, runs
    )
    shutil.rmtree(source.parent)


def state(w):
    module = tf.Module()
    module.total, module.generator = tf.Variable(w.floats(2)), tf.random.Generator.from_seed(11, "philox")

    @tf.function(autograph=False, input_signature=[tf.TensorSpec([], tf.int32, "count")])
    def draw(count):
        def step(k, total):
            tf.cond(k % 2 == 0, lambda: module.total.assign_add([1.0, 2.0]), lambda: module.total + 0)
            return k + 1, total + module.total * raw.RandomUniform(
                shape=[2], dtype=tf.float32, seed=3, seed2=-4
            )

        seeds = {"seed": 5, "seed2": 6}
        return {
            "looped": tf.while_loop(lambda k, _: k < count, step, [0, tf.zeros(2)], parallel_iterations=1)[1],
            "normal": raw.RandomStandardNormal(shape=[count], dtype=tf.float32, **seeds),
            "integers": raw.RandomUniformInt(shape=[3], minval=-5, maxval=count + 9, **seeds),
            "generated": module.generator.normal([3]),
            "seeded": raw.StatelessRandomUniform(shape=[3], seed=[count, 2]),
        }

    w.saved_model(
        "saved_model_random_streams",
        "Seeded random ops and a variable move on from call to call, and inside loops and branches.",
        lambda path: tf.saved_model.save(module, path, draw),
        [{"count": i32(count)} for count in (3, 0, 2)],
    )


def edges(w):
    floats = np.repeat(np.float32([-7e4, -300, -1.5, 127.9, 255.5, 4e4, 7e4, 3e9, np.inf, np.nan]), 32)
    narrow = (tf.int8, tf.uint8, tf.int16, tf.uint16)
    w.both(
        "casts_saturate",
        "Floats that do not fit a narrow integer become its least or greatest value.",
        lambda x: [tf.cast(x, dtype) for dtype in narrow],
        [{"x": floats}],
        EXACT,
    )
    w.graph(
        "max_pool_of_masked_windows",
        "A window that is all -inf gives a finite maximum, which a mask can then turn into 0.",
        lambda x: tf.nn.max_pool2d(x, 2, 2, "VALID") * 0,
        [{"x": np.where(np.arange(8) < 2, 1, -np.inf).astype("float32").reshape(1, 4, 2, 1)}],
    )
    w.graph(
        "list_split_unevenly",
        "A list is cut from a tensor at given places, gets a larger element, and is joined.",
        lambda x, lengths: raw.TensorListConcatV2(
            input_handle=raw.TensorListSetItem(
                input_handle=raw.TensorListSplit(tensor=x, element_shape=[-1, 2], lengths=lengths),
                index=1,
                item=-x,
            ),
            element_shape=[-1, 2],
            leading_dims=np.int64([]),
            element_dtype=tf.float32,
        )[:],
        [{"x": w.floats(sum(sizes), 2), "lengths": np.int64(sizes)} for sizes in ([1, 2, 0, 1], [2, 1])],
    )


def flex(w):
    def mixed(x, count):
        def step(k, items):
            return k + 1, items.write(k, tf.math.erf(x[: k + 1]))

        items = tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False, element_shape=[None, 4])
        joined = tf.while_loop(lambda k, _: k < count, step, [0, items])[1].concat()
        spectrum = tf.signal.fft(tf.complex(x, tf.roll(x, 1, 1)))
        return joined, tf.math.real(spectrum), tf.linalg.band_part(x, 0, 1)

    specs = tf.TensorSpec([3, 4], name="x"), tf.TensorSpec([], tf.int32, "count")
    function = tf.function(mixed, autograph=False).get_concrete_function(*specs)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    converter._experimental_lower_tensor_list_ops = False
    path = w.folder("tflite", "flex_ops") / "model.tflite"
    path.write_bytes(converter.convert())
    w.finish(
        path,
        "TensorFlow's ops in a TFLite file: a list that a loop grows, complex numbers, and plain ones.",
        [{"x": w.floats(3, 4), "count": i32(count)} for count in (1, 3)],
        f"tensorflow {tf.__version__}, before conversion",
        lambda run: function(**{name: tf.constant(value) for name, value in run.items()}),
        LAYERS,
    )


GROUPS = [initialisers, tables, state, edges, flex]
