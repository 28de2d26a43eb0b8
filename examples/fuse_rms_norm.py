from stepwell import extend, nn
from stepwell.extend import ops


@extend.adds_pass(after="infer-types")
@extend.rule("arith.mul")
def fuse_rms_norm(op):
    """Write x * (1 / sqrt(mean(x ** 2) + epsilon)) as one op."""
    match op:
        case ops.mul(x, ops.div(ops.number(1), ops.sqrt(ops.add(mean, ops.number(epsilon))))):
            match mean:
                case ops.mean(ops.pow(y, ops.number(2)), {"axes": [axis], "keep_dims": True}):
                    is_last = axis in (-1, x.rank - 1)
                    return nn.rms_norm(x, epsilon=epsilon) if y is x and is_last else None
