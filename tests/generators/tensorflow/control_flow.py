"""Branches, loops and lists, in each of their forms."""

import contextlib

import numpy as np

from tests.generators.tensorflow.writer import CLOSE, LAYERS, f32, i32, layers, raw, tf, v1


@contextlib.contextmanager
def tensorflow_1():
    """Build conditionals and loops from Switch and Merge, and arrays as TensorArrays."""
    v1.disable_control_flow_v2()
    try:
        yield
    finally:
        v1.enable_control_flow_v2()


def in_every_form(w, name, about, fn, runs, **options):
    w.graph(f"{name}_functional", about, fn, runs, CLOSE, freeze="functional", **options)
    w.graph(f"{name}_lowered", about, fn, runs, CLOSE, freeze="lowered", **options)
    with tensorflow_1():
        w.graph(f"{name}_v1", about, fn, runs, CLOSE, **options)


def plain_control_flow(w):
    lstm = w.stack((None, 3), layers.LSTM(4, return_sequences=True))
    runs = [{"x": w.floats(*shape, 3)} for shape in ((2, 5), (1, 2))]
    w.graph(
        "lstm_while",
        "A Keras LSTM as a functional while loop over tensor lists, with dynamic batch and time.",
        lstm,
        runs,
        LAYERS,
        freeze="functional",
    )
    w.graph(
        "lstm_while_lowered",
        "The same LSTM frozen the default way, into Enter, Merge, Switch and Exit nodes.",
        lstm,
        runs,
        LAYERS,
        freeze="lowered",
    )
    w.lite("lstm_while", "A Keras LSTM as a WHILE operator with two more subgraphs.", lstm, runs[:1], LAYERS)

    def branch(x):
        return tf.cond(tf.reduce_sum(x) > 0, lambda: tf.tanh(x) * 2, lambda: tf.abs(x) - 1)

    runs = [{"x": w.floats(2, 3) + shift} for shift in (2, -2)]
    w.both(
        "cond_branches",
        "Each run takes a different branch of a conditional.",
        branch,
        runs,
        freeze="functional",
    )
    w.graph(
        "cond_branches_lowered", "A conditional as Switch and Merge nodes.", branch, runs, freeze="lowered"
    )
    w.both(
        "while_runtime_trip_count",
        "A stateless loop runs as many times as a scalar input says.",
        lambda x, n: tf.while_loop(lambda i, y: i < n, lambda i, y: (i + 1, y * 0.5 + x), (0, x))[1],
        [{"x": w.floats(3), "steps": i32(n)} for n in (4, 0)],
        freeze="functional",
    )


def nested_control_flow(w):
    def nested(x, n):
        def step(i, y):
            def inner():
                return tf.while_loop(lambda j, z: j < i, lambda j, z: (j + 1, z * 0.5 + x), (0, y))[1]

            return i + 1, tf.cond(tf.equal(i % 2, 0), inner, lambda: y - 1)

        return tf.cond(n > 0, lambda: tf.while_loop(lambda i, y: i < n, step, (0, x))[1], lambda: -x)

    counts = [{"x": w.floats(3), "n": i32(n)} for n in (5, 1, 0)]
    in_every_form(w, "nested_control_flow", "A loop in a branch in a loop in a branch.", nested, counts)

    def chained(x, flag):
        def both(y):
            shared = tf.tanh(y)
            return shared + 1, shared[:2]

        a, b = tf.cond(flag, lambda: both(x), lambda: (x, x[:1]))
        return tf.cond(flag, lambda: a * tf.reduce_sum(b), lambda: tf.constant([1.0, 2.0])), b

    in_every_form(
        w,
        "one_flag_two_conditionals",
        "Conditionals in a row share a flag, and their branches differ in size.",
        chained,
        [{"x": w.floats(3), "flag": np.array(flag)} for flag in (True, False)],
    )
    in_every_form(
        w,
        "switch_case",
        "An index that is out of range takes the last branch.",
        lambda x, n: tf.switch_case(n, [lambda: x + 1, lambda: x * 2, lambda: -x]),
        [{"x": w.floats(2), "n": i32(n)} for n in (0, 1, 2, 7, -1)],
    )

    def doubled(x, n):
        shapes = (tf.TensorShape([]), tf.TensorShape([None]))
        return tf.while_loop(
            lambda i, y: i < n, lambda i, y: (i + 1, tf.concat([y, y[:2] + 1], 0)), (0, x), shapes
        )[1]

    in_every_form(w, "loop_value_grows", "A carried tensor gets longer at each step.", doubled, counts)

    def guarded(x):
        with tf.control_dependencies([tf.debugging.assert_positive(x, "x must be positive")]):
            return tf.sqrt(x)

    in_every_form(
        w, "assertion_holds", "An assertion's strings are never needed.", guarded, [{"x": f32([1, 4])}]
    )
    in_every_form(
        w,
        "refuse_assertion",
        "An assertion that only a control edge leads to still stops the run.",
        guarded,
        [{"x": f32([1, -4])}],
        refuse=["assertion"],
        compiles=True,
    )


def lists(w):
    in_every_form(
        w,
        "map_and_scan",
        "map_fn and scan over rows whose count and width are dynamic.",
        lambda x: [
            tf.map_fn(lambda row: row[::-1] * tf.reduce_max(row), x),
            tf.scan(lambda a, row: a * 0.5 + row, x),
        ],
        [{"x": w.floats(*shape)} for shape in ((4, 3), (1, 2))],
    )

    def collected(x):
        def step(i, found):
            return i + 1, tf.cond(x[i, 0] > 0, lambda: found.write(found.size(), x[i] * 2), lambda: found)

        empty = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[2])
        found = tf.while_loop(lambda i, _: i < tf.shape(x)[0], step, (0, empty))[1]
        return found.stack(), found.size()

    in_every_form(
        w,
        "list_grows_in_a_branch",
        "A list is appended to for some rows, or for none.",
        collected,
        [{"x": w.floats(11, 2)}, {"x": w.floats(2, 2) - 3}],
    )

    def ragged(x, n):
        parts = tf.TensorArray(
            tf.float32, n, infer_shape=False, clear_after_read=False, element_shape=[None, 2]
        )
        parts = tf.while_loop(
            lambda i, _: i < n, lambda i, parts: (i + 1, parts.write(i, x[: (i * 2 + 1) % 5])), (0, parts)
        )[1]
        return parts.concat(), parts.read(n - 1)

    in_every_form(
        w,
        "list_of_unequal_elements",
        "Elements of different lengths, one of them empty, are joined.",
        ragged,
        [{"x": w.floats(4, 2), "n": i32(n)} for n in (4, 1)],
    )

    def stack_like(x):
        shape = {"element_shape": [2], "element_dtype": tf.float32}
        items = raw.EmptyTensorList(max_num_elements=-1, **shape)
        for row in tf.unstack(x):
            items = raw.TensorListPushBack(input_handle=items, tensor=row)
        items, last = raw.TensorListPopBack(input_handle=items, **shape)
        items = raw.TensorListResize(input_handle=items, size=4)
        items = raw.TensorListScatterIntoExistingList(input_handle=items, tensor=x[:1] * 3, indices=[3])
        return last, raw.TensorListGather(input_handle=items, indices=[3, 2, 1], **shape)

    w.graph(
        "list_as_a_stack",
        "Push, pop, resize, scatter and gather.",
        stack_like,
        [{"x": w.floats(3, 2)}],
        freeze="functional",
    )


GROUPS = [plain_control_flow, nested_control_flow, lists]
