"""Modules and exported programs, against eager mode. These need PyTorch."""

import inspect

import numpy as np
import pytest

import stepwell
from stepwell import extend
from stepwell.frontends.torch.node import CONVERTERS, Converter, parameter_name

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_same(module, source, **inputs):
    """The imported module, run in NumPy, gives what the source does."""
    with torch.no_grad():
        expected = torch.utils._pytree.tree_leaves(source(**inputs))
    for got, wanted in zip(stepwell.evaluate(module, inputs), expected, strict=True):
        np.testing.assert_allclose(got, wanted.numpy(force=True), 1e-4, 1e-5, strict=True)


def test_a_module_compiles_for_the_sizes_that_are_named():
    net = nn.Sequential(nn.Conv1d(2, 4, 3), nn.ReLU(), nn.AdaptiveMaxPool1d(2), nn.Flatten(), nn.Linear(8, 3))
    model = stepwell.compile(net, example=(torch.randn(1, 2, 9),), shapes={"input": ("batch", 2, "length")})
    assert [(spec.name, spec.shape) for spec in model.inputs] == [("input", ("batch", 2, "length"))]
    assert [(spec.name, spec.shape) for spec in model.outputs] == [("output", ("batch", 3))]
    for x in (torch.randn(1, 2, 9), torch.randn(5, 2, 20)):
        np.testing.assert_allclose(model(x), net(x).detach(), 1e-4, 1e-6)


def test_nested_and_gathered_arguments_are_inputs_by_their_paths():
    def forward(pair, scale, **more):
        return {"sums": [pair[0] + pair[1] * scale, None], "Last": more["extra"]["a"] * 2}

    x = torch.ones(3)
    example = {"pair": (x, x), "scale": 10, "extra": {"a": x}}
    module = stepwell.import_model(Function(forward), example=example, shapes={"extra_a": ("n",)})
    assert module.main["inputs"] == ("pair_0", "pair_1", "extra_a")
    assert module.main["outputs"] == ("sums_0", "Last")
    results = stepwell.evaluate(module, {"pair_0": x, "pair_1": x * 2, "extra_a": [4.0]})
    assert [result.tolist() for result in results] == [[21, 21, 21], [8]]


def test_an_imported_module_keeps_the_weights_that_it_had():
    layer, x = nn.Linear(20, 20), torch.randn(1, 20)
    module, expected = stepwell.import_model(layer, example=(x,)), layer(x).detach()
    nn.init.zeros_(layer.weight)
    np.testing.assert_allclose(stepwell.evaluate(module, {"input": x})[0], expected, 1e-4, 1e-6)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({}, stepwell.OptionError, "needs example="),
        ({"example": {"y": 1}}, stepwell.OptionError, "does not fit Linear.forward"),
        ({"example": (np.ones((1, 3), "f"),)}, stepwell.ModelError, "cannot trace Linear"),
        ({"example": (np.ones((1, 2), "f"),), "shapes": {"x": (1, 2)}}, stepwell.OptionError, 'no input "x"'),
    ],
)
def test_a_wrong_example_is_reported(options, error, words):
    with pytest.raises(error, match=words):
        stepwell.import_model(nn.Linear(2, 2), **options)


def test_ranges_and_derived_sizes_are_checked():
    half = torch.export.Dim("half", min=3, max=8)
    source = Function(lambda x, y: x.view(-1, 2).sum(1) + y[1:])
    shapes = ({0: 2 * half}, {0: half + 1})
    module = stepwell.import_model(
        torch.export.export(source, (torch.ones(8), torch.ones(5)), dynamic_shapes=shapes)
    )
    assert_same(module, source, x=torch.randn(12), y=torch.randn(7))
    for x, y, words in [
        (18, 10, "<= 16"),
        (4, 3, ">= (3|6)"),
        (12, 6, "exported for 7"),
        (13, 7, "exported for 12"),
    ]:
        with pytest.raises(stepwell.InputError, match=words):
            stepwell.evaluate(module, {"x": np.ones(x), "y": np.ones(y)})


def test_decompositions_keep_sizes_dynamic_and_write_in_place():
    def forward(x):
        y = x.clone()
        y[1:].sinc_()
        torch.atleast_3d(y).mul_(2)
        return y, torch.outer(x[0], x[:, 1]), F.cosine_similarity(x, y), torch.diag_embed(x), x.diff(dim=0)

    module = stepwell.import_model(Function(forward), example=(torch.ones(4, 3),), shapes={"x": ("n", 3)})
    for rows in (4, 9):
        assert_same(module, forward, x=torch.randn(rows, 3))


def test_a_recurrent_layer_takes_any_length():
    layer = nn.LSTM(3, 4, batch_first=True)
    module = stepwell.import_model(layer, example=(torch.ones(2, 5, 3),), shapes={"input": ("n", "steps", 3)})
    assert any(op.name == "nn.lstm" for op in module.main.walk())
    assert_same(module, layer, input=torch.randn(3, 8, 3))


def test_spectra():
    def forward(x):
        frames = torch.stft(x, 16, 4, window=torch.hann_window(16), return_complex=True)
        spectrum = torch.fft.rfft2(x, norm="ortho")
        kept = torch.zeros_like(spectrum)
        kept[:, :5] = spectrum[:, :5] * 1j
        return frames.abs() ** 2, torch.fft.irfft2(kept), torch.fft.ifft(x, dim=0).imag

    x = torch.randn(3, 40)
    assert_same(stepwell.import_model(Function(forward), example=(x,)), forward, x=x)


def test_a_write_that_would_not_reach_a_complex_tensor_is_refused():
    def forward(x):
        z = torch.complex(x, x)
        torch.view_as_real(z).zero_()
        return z.real

    with pytest.raises(stepwell.UnsupportedError, match="view_as_real cannot be written"):
        stepwell.import_model(Function(forward), example=(torch.ones(2),))


def test_autocast_rounds_the_operands_and_keeps_the_sum_in_float32():
    layer, x = nn.Linear(8, 4), torch.randn(2, 8)

    class Mixed(nn.Sequential):
        def forward(self, x):
            with torch.autocast("cpu", torch.bfloat16):
                return super().forward(x).float()

    def formula(x):
        return nn.functional.linear(*(t.bfloat16().float() for t in (x, layer.weight, layer.bias)))

    assert_same(stepwell.import_model(Mixed(layer), example=(x,)), formula, x=x)


def test_random_numbers_differ_from_draw_to_draw_until_a_reset():
    source = Function(lambda x: (torch.randn_like(x) * 2 + 1, torch.rand(x.shape), torch.rand_like(x)))
    x = torch.zeros(10_000)
    model = stepwell.compile(source, example=(x,))
    normal, first, second = model(x)
    assert [normal.mean(), normal.std(), first.mean()] == pytest.approx([1, 2, 0.5], abs=0.06)
    assert abs(np.corrcoef([first, second, model(x)[1]]) - np.eye(3)).max() < 0.05
    model.reset()
    assert np.array_equal(model(x)[0], normal)


def test_dropout_in_training_is_refused():
    with pytest.raises(stepwell.UnsupportedError, match=r'"0/dropout.*eval\(\)'):
        stepwell.import_model(nn.Sequential(nn.Dropout()), example=(torch.ones(2),))


def test_a_write_to_an_input_is_warned_of():
    with pytest.warns(UserWarning, match='writes to its input "x"'):
        stepwell.import_model(Function(lambda x: x.add_(1)), example=(torch.ones(2),))


def test_all_unsupported_ops_are_listed_and_a_converter_can_be_added(converters):
    source = Function(lambda x: torch.polygamma(2, x) + torch.special.airy_ai(x))
    with pytest.raises(stepwell.UnsupportedError, match=r"(?s)aten\.polygamma.*aten\.special_airy_ai"):
        stepwell.import_model(source, example=(torch.ones(2),))
    extend.converts("torch", "aten.polygamma")(lambda node: node.inputs[0] * node.attributes["n"])
    extend.converts("torch", "aten.special_airy_ai")(lambda node: -node.inputs[0] / 2)
    assert_same(stepwell.import_model(source, example=(torch.ones(2),)), lambda x: x * 1.5, x=torch.randn(2))


def aten_converters():
    for kind, converter in CONVERTERS.converters.items():
        if kind.startswith("aten.") and isinstance(converter, Converter):
            packet = getattr(torch.ops.aten, kind.removeprefix("aten."))
            yield kind, converter.signature.parameters, [getattr(packet, name) for name in packet.overloads()]


def test_converters_have_the_defaults_of_their_schemas():
    def plain(default):
        return set(default) if isinstance(default, list | tuple) else {0 if default == "valid" else default}

    differing = {
        (kind, argument.name)
        for kind, parameters, overloads in aten_converters()
        for overload in overloads
        for argument in overload._schema.arguments
        if (parameter := parameters.get(parameter_name(argument.name))) and argument.has_default_value()
        if argument.name != "dtype"
        if parameter.default is inspect.Parameter.empty
        or plain(parameter.default) != plain(argument.default_value)
    }
    # These serve several schemas, and work out the default that applies.
    assert differing == {("aten.bernoulli", "p"), ("aten.constant_pad_nd", "value")}
