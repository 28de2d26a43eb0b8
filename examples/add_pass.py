"""Insert a pass of your own, and check that it leaves the model's results alone."""

import numpy as np

import stepwell
from stepwell import extend, nn


@extend.rule("nn.relu")
def drop_relu_of_sigmoid(op):
    """A sigmoid is never negative."""
    (x,) = op.operands
    return x if x.op is not None and x.op.name == "nn.sigmoid" else None


tidy = stepwell.Pass("tidy", lambda module: extend.rewrite(module, [drop_relu_of_sigmoid]))
pipeline = stepwell.Pipeline.default().with_pass(tidy, after="infer-types")

with stepwell.Graph() as graph:
    graph.output("y", nn.relu(nn.sigmoid(graph.input("x", np.float32, ["n"]))))

if __name__ == "__main__":
    x = np.linspace(-2, 2, 5, dtype=np.float32)
    print(pipeline.until("tidy").run(graph.module))
    extend.check(graph.module, {"x": x}, pipeline=pipeline)
    print(stepwell.compile(graph.module, pipeline=pipeline)(x))
