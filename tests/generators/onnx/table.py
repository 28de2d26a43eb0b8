"""The list of cases, and the tolerances (relative, absolute) that they share."""

EXACT, SUMS = (0, 0), (1e-4, 1e-5)
CASES = []


def case(tolerance=(1e-5, 1e-6), opset=17, is_in_reference=True):
    """`is_in_reference` is false where onnx.reference lacks a feature, which leaves ONNX Runtime alone."""
    return lambda build: CASES.append((build, tolerance, opset, is_in_reference))
