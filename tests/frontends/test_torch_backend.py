"""`torch.compile(backend="stepwell")`, against eager mode. A graph that is left to PyTorch fails a test."""

import ctypes

import numpy as np
import pytest

torch = pytest.importorskip("torch")
nn = torch.nn
inductor_config = pytest.importorskip("torch._inductor.config")

from stepwell.frontends.torch.backend import variants, watching  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error:stepwell")


@pytest.fixture(autouse=True)
def compiles(monkeypatch):
    """The options of each call of `stepwell.compile`."""
    calls, original = [], variants.compiling.compile
    monkeypatch.setattr(
        variants.compiling, "compile", lambda m, **given: calls.append(given) or original(m, **given)
    )
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield calls


def compiled(function, **options):
    return torch.compile(function, backend="stepwell", **options)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)
        self.register_buffer("shift", torch.randn(3))

    def forward(self, x):
        return self.linear(x) + self.shift


def test_one_compile_serves_every_size(compiles):
    net = nn.Sequential(
        nn.Linear(4, 6), nn.LayerNorm(6), nn.LeakyReLU(0.2), nn.Dropout(), nn.Flatten()
    ).eval()
    fast = compiled(net, dynamic=True)
    for x in (torch.randn(2, 3, 4), torch.randn(5, 7, 4)):
        torch.testing.assert_close(fast(x), net(x))
    assert [options["threads"] for options in compiles] == [torch.get_num_threads()]


def test_numbers_and_data_dependent_sizes_pass_in_and_out():
    def function(x, count, scale):
        return x[x > 0][:count] * scale, x.shape[0] + count

    fast = compiled(function, dynamic=True, fullgraph=True)
    for arguments in [(torch.randn(20), 3, 0.5), (torch.randn(30), 4, 1.5)]:
        torch.testing.assert_close(fast(*arguments), function(*arguments))


CHANGES = {
    "in place": lambda net: net.linear.weight.mul_(2),
    "one element through data": lambda net: net.linear.weight.data[1, 2].add_(1),
    "through numpy": lambda net: net.linear.bias.detach().numpy().fill(3),
    "new data": lambda net: setattr(net.linear.weight, "data", torch.randn(3, 4)),
    "new parameter": lambda net: setattr(net.linear, "bias", nn.Parameter(torch.randn(3))),
    "buffer": lambda net: net.shift.zero_(),
    "checkpoint": lambda net: net.load_state_dict(Layer().state_dict()),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_changed_weights_give_the_new_answer(mode):
    with mode():
        net, x = Layer(), torch.randn(2, 4)
        fast = compiled(net)
        for name, change in CHANGES.items():
            before = fast(x), fast(x)
            change(net)
            assert not torch.allclose(before[0], net(x))
            torch.testing.assert_close(fast(x), net(x), msg=name)


def at_its_address(tensor):
    return np.ctypeslib.as_array((ctypes.c_float * tensor.numel()).from_address(tensor.data_ptr()))


LOANS = {
    "numpy": lambda tensor: tensor.detach().numpy(),
    "dlpack": lambda tensor: np.from_dlpack(tensor.detach()),
    "address": at_its_address,
}


@pytest.mark.parametrize("side", [4, 1024])
@pytest.mark.parametrize("loan", LOANS)
def test_a_write_through_an_older_array_is_seen(loan, side):
    net, x = nn.Linear(side, side), torch.ones(2, side)
    array, fast = LOANS[loan](net.weight), compiled(net)
    fast(x), fast(x), fast(x)
    array.flat[-3] += 1
    torch.testing.assert_close(fast(x), net(x))


def test_a_weight_with_gaps_is_watched_to_its_end():
    net, x = nn.Linear(4, 3), torch.ones(2, 4)
    net.weight.data = torch.randn(5, 8)[2:, ::2]
    fast = compiled(net)
    fast(x)
    net.weight.data[-1, -1] += 1
    torch.testing.assert_close(fast(x), net(x))


def test_a_weight_can_be_offloaded_and_brought_back():
    net, x = Layer(), torch.randn(2, 4)
    fast, storage = compiled(net), net.linear.weight.untyped_storage()
    fast(x), fast(x)
    storage.resize_(0)
    storage.resize_(net.linear.weight.nbytes)
    net.linear.weight.data.normal_()
    torch.testing.assert_close(fast(x), net(x))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_frozen_weights_are_read_again_only_if_they_have_plainly_changed(monkeypatch, mode):
    with mode():
        net, x = Layer(), torch.randn(2, 4)
        fast = compiled(net, options={"freezing": True})
        fast(x)
        with monkeypatch.context() as patch:
            patch.delattr(watching, "checksums")
            torch.testing.assert_close(fast(x), net(x))
        for name in ("through numpy", "new data", "checkpoint"):
            CHANGES[name](net)
            torch.testing.assert_close(fast(x), net(x), msg=name)


def test_instances_of_one_class_have_their_own_weights_and_compiling_ends(compiles):
    nets, x = [Layer() for _ in range(variants.MOST_PACKINGS + 3)], torch.randn(2, 4)
    for net in nets * 2:
        torch.testing.assert_close(compiled(net)(x), net(x))
    assert len(compiles) == variants.MOST_PACKINGS + 1


def test_writes_and_views_outlive_a_graph_break(compiles):
    def function(x):
        x.mul_(2)
        row, y = x[0], x + 1
        left, right = y.t().chunk(2)
        torch._dynamo.graph_break()
        row.add_(10)
        left.zero_()
        return y, right

    x = torch.randn(3, 4)
    ours, theirs = x.clone(), x.clone()
    torch.testing.assert_close(compiled(function)(ours), function(theirs), check_stride=True)
    torch.testing.assert_close(ours, theirs)
    assert len(compiles) == 2


def test_buffers_that_a_graph_writes_are_written(compiles):
    ours, theirs = nn.BatchNorm1d(3), nn.BatchNorm1d(3)
    fast = compiled(nn.Sequential(ours))
    for x in torch.randn(3, 5, 3):
        torch.testing.assert_close(fast(x), theirs(x))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert len(compiles) == 1


def test_tensors_pass_in_and_out_with_no_copy(monkeypatch):
    x = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    fast, seen, run = compiled(lambda x: x * 2), [], variants.compiling.Model.run

    def watched(model, inputs):
        outputs = run(model, inputs)
        seen.extend((array.ctypes.data, array.flags.c_contiguous) for array in (*inputs.values(), *outputs))
        return outputs

    monkeypatch.setattr(variants.compiling.Model, "run", watched)
    y = fast(x)
    torch.testing.assert_close(y, x * 2, check_stride=True)
    assert seen == [(x.data_ptr(), True), (y.data_ptr(), True)]


def test_branches_and_bfloat16():
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: x + 1, lambda x: x * 3, (x,))

    fast = compiled(function, fullgraph=True)
    for x in (torch.ones(3, dtype=torch.bfloat16), -torch.ones(3, dtype=torch.bfloat16)):
        torch.testing.assert_close(fast(x), x + 1 if x[0] > 0 else x * 3)


def test_a_bad_input_raises_what_pytorch_does():
    with pytest.raises(IndexError):
        compiled(nn.Sequential(nn.Embedding(5, 2)))(torch.tensor([5]))


def assert_left_to_pytorch(function, words, *arguments):
    fast = compiled(function)
    with pytest.warns(UserWarning, match=words) as caught:
        results = [fast(*arguments) for _ in range(2)]
    assert sum("stepwell" in str(warning.message) for warning in caught) == 1
    return results[0]


def test_gradients_are_left_to_pytorch():
    net = Layer()
    with torch.enable_grad():
        assert_left_to_pytorch(net, "needs gradients", torch.ones(2, 4)).sum().backward()
    assert net.linear.bias.grad.tolist() == [2, 2, 2]


def test_other_devices_are_left_to_pytorch():
    assert assert_left_to_pytorch(lambda x: x + 1, "tensors on meta", torch.ones(2, device="meta")).is_meta


def test_an_unsupported_op_is_left_to_pytorch():
    x = torch.rand(3)
    result = assert_left_to_pytorch(lambda x: torch.special.airy_ai(x) + 1, r"aten\.special_airy_ai", x)
    torch.testing.assert_close(result, torch.special.airy_ai(x) + 1)


def test_random_numbers_follow_pytorchs_seed():
    result = assert_left_to_pytorch(lambda x: x + torch.rand(3), "random numbers", torch.zeros(3))
    torch.manual_seed(0)
    torch.testing.assert_close(result, torch.rand(3))


def test_a_write_to_overlapping_inputs_is_left_to_pytorch():
    def function(a, b):
        a.add_(1)
        return b * 2

    x = torch.zeros(3)
    assert assert_left_to_pytorch(function, "shares memory", x[:2], x[1:]).tolist() == [2, 0]


@pytest.mark.parametrize("dynamic", [False, True])
def test_weights_that_dynamo_leaves_in_the_graph_are_packed_and_watched(compiles, dynamic):
    net, other, x = Layer(), Layer(), torch.randn(2, 4)
    with inductor_config.patch(freezing=True):
        fast = compiled(net, dynamic=dynamic)
        torch.testing.assert_close(fast(x), net(x))
        net.linear.weight.mul_(2)
        torch.testing.assert_close(fast(x), net(x))
        assert len(compiles) == 2
        net.linear.bias = nn.Parameter(torch.randn(3))
        torch.testing.assert_close(fast(x), net(x))
        torch.testing.assert_close(compiled(other)(x), other(x))
