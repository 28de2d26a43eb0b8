"""Build a small image classifier in Python, and compile it once for every batch size."""

import numpy as np

import stepwell
from stepwell import nn

random = np.random.default_rng(0)
filters = random.standard_normal((8, 3, 3, 3), np.float32)
classes = random.standard_normal((8, 10), np.float32)

with stepwell.Graph() as graph:
    image = graph.input("image", np.float32, ["batch", 3, 32, 32])
    features = nn.relu(nn.conv(image, nn.constant(filters)))
    pooled = nn.mean(features, axes=[2, 3])
    graph.output("probabilities", nn.softmax(nn.matmul(pooled, nn.constant(classes)), axis=-1))

model = stepwell.compile(graph.module)

if __name__ == "__main__":
    print(graph.module)
    print(model(random.random((2, 3, 32, 32), np.float32)).round(3))
