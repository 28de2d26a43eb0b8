"""Blocks of whole networks."""

import paddle.nn.functional as F
from paddle import nn

from tests.generators.paddle.case import LAYERS, Case, normal, on


class ResBlock(nn.Layer):
    """The residual block of a diffusion U-Net, with a time embedding."""

    def __init__(self, c_in, c_out, groups, t_dim):
        super().__init__()
        self.norm1, self.conv1 = nn.GroupNorm(groups, c_in), nn.Conv2D(c_in, c_out, 3, padding=1)
        self.norm2, self.conv2 = nn.GroupNorm(groups, c_out), nn.Conv2D(c_out, c_out, 3, padding=1)
        self.time, self.skip = nn.Linear(t_dim, c_out), nn.Conv2D(c_in, c_out, 1)

    def forward(self, x, t):
        h = self.conv1(F.silu(self.norm1(x))) + self.time(F.silu(t)).unsqueeze([2, 3])
        return self.conv2(F.silu(self.norm2(h))) + self.skip(x)


class InvertedResidual(nn.Layer):
    """A MobileNetV3 block: expand, depthwise, squeeze-and-excite, project."""

    def __init__(self, channels, wide, kernel):
        super().__init__()
        self.expand = nn.Sequential(
            nn.Conv2D(channels, wide, 1, bias_attr=False),
            nn.BatchNorm2D(wide),
            nn.Hardswish(),
            nn.Conv2D(wide, wide, kernel, padding=kernel // 2, groups=wide, bias_attr=False),
            nn.BatchNorm2D(wide),
            nn.ReLU6(),
        )
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2D(1), nn.Conv2D(wide, 2, 1), nn.ReLU(), nn.Conv2D(2, wide, 1), nn.Hardsigmoid()
        )
        self.project = nn.Conv2D(wide, channels, 1)

    def forward(self, x):
        h = self.expand(x)
        return x + self.project(h * self.gate(h))


CASES = [
    Case(
        "conv_bn_activation",
        "Two conv, batch norm and activation stages and a classifier head, with a dynamic batch.",
        lambda: nn.Sequential(
            nn.Conv2D(3, 4, 3, stride=2, padding=1),
            nn.BatchNorm2D(4),
            nn.ReLU(),
            nn.Conv2D(4, 6, 3, padding=2, dilation=2, groups=2, bias_attr=False),
            nn.BatchNorm2D(6),
            nn.Mish(),
            nn.AdaptiveAvgPool2D(1),
            nn.Flatten(),
            nn.Dropout(0.3),
            nn.Linear(6, 3),
            nn.Softmax(),
        ),
        [{"input": normal(n, 3, 8, 8)} for n in (1, 2)],
        LAYERS,
        jit=True,
    ),
    Case(
        "depthwise_inverted_residual",
        "A MobileNetV3 block with depthwise conv and squeeze-and-excite.",
        lambda: InvertedResidual(3, 6, 3),
        on(normal(1, 3, 6, 6)),
        LAYERS,
        jit=True,
    ),
    Case(
        "transformer_encoder_layer",
        "One transformer encoder layer with dynamic batch and length.",
        lambda: nn.TransformerEncoderLayer(8, 2, 16, activation="gelu"),
        [{"src": normal(*s, 8)} for s in ((1, 5), (2, 3))],
        LAYERS,
        jit=True,
    ),
    Case(
        "diffusion_resblock",
        "A diffusion residual block of group norm, silu and conv with a time embedding.",
        lambda: ResBlock(4, 6, 2, 5),
        [{"x": normal(n, 4, 5, 5), "t": normal(n, 5)} for n in (1, 2)],
        LAYERS,
        jit=True,
    ),
]
