"""Choosing among boxes."""

from flatbuffers import flexbuffers

from tests.generators.tflite.builder import constant
from tests.generators.tflite.parts import CLOSE, case, rng


@case(CLOSE, runs=2)
def non_max_suppression(g):
    """Hard and soft suppression, with results padded to the size that was asked for."""
    boxes, scores = g.input("float32", (20, 4)), g.input("float32", (20,))
    g.op("NON_MAX_SUPPRESSION_V4", [boxes, scores, 12, 0.2, 0.1], ["int32", "int32"])
    g.op("NON_MAX_SUPPRESSION_V5", [boxes, scores, 4, 0.4, 0.1, 0.3], ["int32", "float32", "int32"])


def detections(g, inputs, **options):
    scales = {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    options = {
        "num_classes": 3,
        "max_classes_per_detection": 1,
        "nms_iou_threshold": 0.3,
        **scales,
        **options,
    }
    g.op("TFLite_Detection_PostProcess", inputs, ["float32"] * 4, bytes(flexbuffers.Dumps(options)))


@case(CLOSE, runs=2)
def detection_post_process(g):
    """SSD's last op, with both kinds of suppression, and with two classes for each box."""
    anchors = rng.uniform(0.2, 0.6, (30, 4)).astype("float32")
    inputs = [g.input("float32", (1, 30, 4)), g.input("float32", (1, 30, 4)), anchors]
    detections(g, inputs, max_detections=5, nms_score_threshold=0.0)
    detections(g, inputs, max_detections=3, nms_score_threshold=0.0, max_classes_per_detection=2)
    detections(
        g, inputs, max_detections=7, nms_score_threshold=0.0, use_regular_nms=True, detections_per_class=3
    )
    detections(g, inputs, max_detections=20, nms_score_threshold=1.6, use_regular_nms=True)


@case(CLOSE, runs=2)
def detection_post_process_uint8(g):
    """Quantised boxes, scores and anchors. Equal scores keep their order."""
    anchors = constant(rng.integers(50, 150, (60, 4)).astype("uint8"), (0.004, 0))
    inputs = [g.input("uint8", (1, 60, 4), (0.02, 128)), g.input("uint8", (1, 60, 3), (1 / 256, 0)), anchors]
    detections(g, inputs, max_detections=6, nms_score_threshold=0.5)
