"""Checks one model of each keras.applications family against its own runtimes.

    python -m tests.frameworks.keras_applications [FAMILY]...

Each model gets seeded weights. As a SavedModel it must match TensorFlow, and as a float .tflite file LiteRT.
It needs tensorflow-cpu and ai-edge-litert.
"""

import contextlib
import io
import os
import sys
import tempfile
from pathlib import Path

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import stepwell

FAMILIES = {  # the smallest member, and the side of its smallest input
    "convnext": ("ConvNeXtTiny", 32),
    "densenet": ("DenseNet121", 32),
    "efficientnet": ("EfficientNetB0", 32),
    "efficientnet_v2": ("EfficientNetV2B0", 32),
    "inception_resnet_v2": ("InceptionResNetV2", 75),
    "inception_v3": ("InceptionV3", 75),
    "mobilenet": ("MobileNet", 32),
    "mobilenet_v2": ("MobileNetV2", 32),
    "mobilenet_v3": ("MobileNetV3Small", 32),
    "nasnet": ("NASNetMobile", 32),
    "resnet": ("ResNet50", 32),
    "resnet_v2": ("ResNet50V2", 32),
    "vgg16": ("VGG16", 32),
    "vgg19": ("VGG19", 32),
    "xception": ("Xception", 71),
}

TOLERANCE = 1e-3
"""The largest error, as a share of how far the reference's scores for two images lie apart.

A network that forgets its input, as untrained ones tend to, cannot pass by that.
"""


def images(rng, count, side):
    return rng.uniform(0, 255, (count, side, side, 3)).astype(np.float32)


def seeded_model(member, side, rng):
    """The network with weights that all show in its scores, and batch statistics that fit its data."""
    keras.utils.set_random_seed(0)
    build = getattr(keras.applications, member)
    model = build(weights=None, input_shape=(side, side, 3), classes=16, classifier_activation=None)
    for weight in model.weights:
        if weight.name in ("bias", "beta"):
            weight.assign(rng.uniform(-0.2, 0.2, weight.shape))
        elif weight.name == "gamma" or "layer_scale" in weight.path:
            weight.assign(rng.uniform(0.5, 1, weight.shape))
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(images(rng, 16, side), training=True)
    return model


def tensorflow_scores(folder, batch):
    loaded = tf.saved_model.load(folder)
    (scores,) = loaded.signatures["serving_default"](tf.constant(batch)).values()
    return scores.numpy()


def litert_scores(path, batch):
    interpreter = Interpreter(str(path))
    (given,), (scores,) = interpreter.get_input_details(), interpreter.get_output_details()
    interpreter.resize_tensor_input(given["index"], batch.shape, strict=True)
    interpreter.allocate_tensors()
    interpreter.set_tensor(given["index"], batch)
    interpreter.invoke()
    return interpreter.get_tensor(scores["index"])


def error_of(path, batch, expected):
    model = stepwell.compile(path)
    (got,) = model.run({model.inputs[0].name: batch})
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    return np.abs(got - expected).max() / np.abs(expected[0] - expected[1]).max()


def errors_of(member, side, scratch):
    rng = np.random.default_rng(0)
    folder, lite, batch = scratch / "saved_model", scratch / "model.tflite", images(rng, 2, side)
    with contextlib.redirect_stdout(io.StringIO()):
        seeded_model(member, side, rng).export(folder)
        lite.write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(folder)).convert())
    keras.backend.clear_session()
    return (
        error_of(folder, batch, tensorflow_scores(folder, batch)),
        error_of(lite, batch, litert_scores(lite, batch)),
    )


def main(families):
    if unknown := set(families) - set(FAMILIES):
        sys.exit(f"there is no family {min(unknown)}; choose from {', '.join(FAMILIES)}")
    failures = 0
    print(f"{'model':20}{'SavedModel':>12}{'TFLite':>12}")
    for member, side in map(FAMILIES.get, families):
        with tempfile.TemporaryDirectory() as scratch:
            errors = errors_of(member, side, Path(scratch))
        matches = all(error <= TOLERANCE for error in errors)
        failures += not matches
        print(f"{member:20}{errors[0]:12.1e}{errors[1]:12.1e}  {'ok' if matches else 'FAILED'}", flush=True)
    sys.exit(f"{failures} of {len(families)} families differ" if failures else 0)


if __name__ == "__main__":
    main(sys.argv[1:] or list(FAMILIES))
