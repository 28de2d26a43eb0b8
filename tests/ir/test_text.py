"""What the parser and the verifier refuse, and the checks that make hand-written text safe to run."""

import re
from pathlib import Path

import numpy as np
import pytest

import stepwell
from stepwell import InputError, ModelError
from stepwell.dialects import tensor
from stepwell.frontends.graph import Graph
from stepwell.ir import Location, located
from stepwell.ir.attributes import fingerprint


def text(body, arguments="%x: f32[n]"):
    names = ", ".join(f'"{part.split(":")[0]}"' for part in arguments.split("%")[1:])
    return (
        "stepwell {version = 1}\n"
        f'flow.func {{name = "main", inputs = [{names}], outputs = ["y"]}} ^({arguments}) {{\n'
        f"{body}\nflow.yield(%y)\n}}\n"
    )


def compiled(source):
    return stepwell.compile(stepwell.parse(source))


NEGATION = text("%y = arith.neg(%x)")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", '1:1: expected "stepwell", found the end'),
        (NEGATION.replace("version = 1", "version = 99"), "not version 99"),
        (NEGATION[:-3], "expected the name of an op, found the end"),
        (
            text("%y = arith.negate(%x)"),
            '3:6: expected the name of an op, found "arith.negate"; did you mean "arith.neg"',
        ),
        (text("%y = arith.neg(%z)"), "3:16: %z is not defined here"),
        (text("%y = arith.neg(%y)"), "%y is not defined here"),
        (text("%x = arith.neg(%x)"), "%x is defined twice"),
        (text("%y = arith.neg(%x) : f33[n]"), "expected an element type"),
        (text("%y = arith.neg(%x) : f32[n], f32[n]"), "1 results have 2 types"),
        (text("%y = tensor.constant {value = dense<i8[2]>[1, 2, 3]}"), r"does not fit i8\[2\]"),
        (text("%y = tensor.constant {value = dense<i8[1]>[300]}"), r"does not fit i8\[1\]"),
        (text("%y = tensor.iota {size = mod(n)}"), "mod cannot take 1 arguments"),
        (text(f"%y = tensor.iota {{size = {'[' * 500}}}"), "nests more than 100 deep"),
        (text('%y = tensor.constant {value = blob<f32[99]>"ab"}'), "weights ab .* were not given"),
        (NEGATION.replace('"main"', '"other"'), 'one of them "main"'),
        (NEGATION.replace('["y"]', '["y", "z"]'), "names 2 outputs, but has 1"),
        (NEGATION.replace("flow.yield(%y)", ""), "must end in its only flow.yield"),
        (text("%y = arith.neg(%x) : i32[n]"), r"line 3.* gives f32\[n\], but is said to give i32\[n\]"),
        (text("%y = arith.neg(%x) : f32[n + 1]"), "but is said to give"),
        (text("%y = arith.neg(%x)", "%x: f32[-5]"), "has a negative size"),
        (text("%y = arith.not(%x)"), "not is not defined for float32"),
        (text("%y = arith.where(%x, %x)"), r"3:6: arith.where takes 3 operands \(condition, a, b\), not 2"),
        (text("%y = nn.softmax(%x) {axes = 1}"), 'nn.softmax has no attribute "axes"; did you mean "axis"'),
        (text('%y = nn.softmax(%x) {axis = "last"}'), "attribute axis of nn.softmax must be an integer$"),
        (text("%y = nn.mean(%x) {axes = 0}"), "must be none or a list, of which each item is an integer$"),
        (text("%y = nn.mean(%x) {keep_dims = False}"), "keep_dims of nn.mean must be true or false"),
        (text("%y = nn.softmax(%x) {axis = 0, axis = 0}"), "axis is given twice"),
        (text("%y = nn.relu"), r"nn.relu takes 1 operand \(x\), not 0"),
        (text("%y = tensor.reshape(%x)"), "tensor.reshape needs the attribute shape"),
        (text("%y = tensor.constant {value = 1.0}"), "must be a constant such as"),
        (text("%y = arith.cast(%x) {dtype = 3}"), "must be an element type"),
        (text("%y = flow.if(%x) ^() { flow.yield(%x) }"), "flow.if takes 2 regions, not 1"),
        (text("%y = tensor.iota {size = flordiv(n, 2)}"), 'no function of dims "flordiv"; did you mean'),
        (text('%y = tensor.contract(%x, %x) {spec = "i"}'), r'attributes: \(f32.n., f32.n.\) {spec = "i"}$'),
        (NEGATION.replace("inputs", "input"), "main needs the attribute inputs"),
        (NEGATION.replace("= 1", '= 2, aftre = "fuse"'), 'no key "aftre"; did you mean "after"'),
        (text("%y = arith.neg(%x) loc(#loc3)"), "3:24: the location #loc3 is not defined"),
        (text("%y = arith.neg(%x) loc(#a)") + "#a = loc(#a)", "must spell out one node"),
        (text("%y = tensor.concat(99999 x %x) {axis = 0}"), "a count from 1 to 256"),
        (text("%y = tensor.iota {size = m}"), "uses the dim m before anything gives it a value"),
        (text("%y = tensor.iota {size = #0}"), "only a view's index"),
        (text("%y = tensor.view(%x) {shape = [n], index = [#1]}"), "names a missing axis"),
        (text("%y = tensor.view(%x) {shape = [2], index = [#0 + n]}"), "a view reads position"),
        (
            text(
                "%c = tensor.iota {size = 3}\n%y = tensor.view(%c) {shape = [n, 3], index = [mod(#1 - 1, 4)]}"
            ),
            "a view reads",
        ),
        (text("%y = tensor.reshape(%x) {shape = [n + 1]}"), "do not fit"),
        (text(f"%y = tensor.reshape(%x) {{shape = [n{', 1' * 32}]}}"), "33 axes; the limit is 32"),
        (text(f"%y = tensor.iota {{size = {2**50}}}"), "too large"),
        (text('flow.call {callee = "main"}\n%y = arith.neg(%x)'), "cannot be used among tensors"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_faulty_text_is_refused_with_its_cause(source, message):
    with pytest.raises(ModelError, match=message):
        compiled(source)(np.ones(3, np.float32))


LOOP = """
%yes = tensor.constant {value = dense<bool[]>[true]}
%y = flow.while(%yes, %x) : f32[n] ^(%a: f32[n]) {
  %no = arith.not(%yes)
  flow.yield(%no, %w)
}"""


@pytest.mark.parametrize(
    ("body", "good", "bad", "message"),
    [
        (
            "%y = tensor.view(%x) {shape = [m], index = [2*#0]}",
            (5, 3),
            (4, 3),
            "position 4 of an axis of size 4",
        ),
        ("%y = tensor.view(%x) {shape = [m], index = [n - 2 - #0]}", (4, 3), (3, 3), "position -1"),
        ("%y = tensor.view(%x) {shape = [m], index = [7]}", (0, 0), (7, 1), "position 7"),
        ("%y = tensor.view(%x) {shape = [m], index = [mod(#0, 5)]}", (3, 3), (4, 9), "position 4"),
        ("%y = tensor.view(%x) {shape = [m], index = [#0*#0]}", (5, 3), (9, 4), "position 9"),
        ("%y = tensor.view(%x) {shape = [m - 2], index = [0]}", (1, 2), (1, 1), "a size is negative: -1"),
        (
            "%d = tensor.from_dims {values = [n, m], shape = [2]}\n"
            "%y = tensor.view(%d) {shape = [m], index = [-5]}",
            (3, 0),
            (3, 1),
            "position -5",
        ),
        ("%y = tensor.reshape(%x) {shape = [m, 2]}", (6, 3), (6, 4), "6 elements do not fit a shape of 8"),
        ("%y = tensor.pad(%x) {low = [m - 2], high = [0], fill = 0}", (3, 4), (3, 1), "negative: -1"),
        ("%y = arith.neg(%x) : f32[m]", (3, 3), (3, 4), "is 3, but is said to be 4"),
        ("%y = nn.relu(%x) : f32[m]", (3, 3), (3, 4), "is 3, but is said to be 4"),
        (LOOP, (3, 3), (3, 2), "has size 2, but is said to have size 3"),
        (
            "%v = tensor.view(%x) {shape = [n, 1], index = [#0]}\n%i = tensor.iota {size = m}\n"
            "%y = tensor.gather(%v, %i) {axes = [0, none]}",
            (3, 3),
            (3, 4),
            "size 4 in the indices but 3 in the data",
        ),
    ],
)
def test_what_cannot_be_proven_of_text_is_checked_as_it_runs(body, good, bad, message):
    module = stepwell.parse(text(body, "%x: f32[n], %w: f32[m]"))
    model = stepwell.compile(module)
    good, bad = ({"x": np.arange(n, dtype="f4"), "w": np.arange(m, dtype="f4")} for n, m in (good, bad))
    with pytest.raises(InputError, match=message):
        model.run(bad)
    np.testing.assert_array_equal(model.run(good)[0], stepwell.evaluate(module, good)[0], strict=True)


@pytest.mark.parametrize("after", ["simplify", "fuse", "loops", "a pass of my own"])
def test_text_that_claims_passes_it_has_not_had_is_compiled_from_the_start(after):
    source = text("%y = nn.relu(%x)").replace("version = 1", f'version = 1, after = "{after}"')
    assert compiled(source)([-1.0, 2.0]).tolist() == [0, 2]


@pytest.mark.parametrize(
    "value",
    [
        np.array([0.1, -0.0, np.inf, -np.inf, np.nan, 1e-45, 3.4028235e38], np.float32),
        np.array([0.1, 5e-324]),
        np.array([2**64 - 1, 0], np.uint64),
        np.array([[-(2**63)]], np.int64),
        np.array([6e-8, 65504], np.float16),
        np.zeros((0, 3), bool),
    ],
    ids=lambda value: str(value.dtype),
)
def test_constants_and_names_read_back_exactly(value):
    name = 'a "name"\\ with\né\x1b // {}'
    with Graph() as graph, located(Location.of(name, name)):
        graph.input(name, np.float32, [name])
        graph.output(name, tensor.constant(value))
    parsed = stepwell.parse(str(graph.module))
    for old, new in zip(graph.module.body.walk(), parsed.body.walk(), strict=True):
        assert (fingerprint(old.attributes), old.location) == (fingerprint(new.attributes), new.location)


@pytest.mark.parametrize("name", ["a model.ir", "modèle.IR"])
def test_text_may_have_a_byte_order_mark_crlf_and_comments(name, tmp_path):
    (tmp_path / name).write_text("// by hand\n" + NEGATION, encoding="utf-8-sig", newline="\r\n")
    assert stepwell.compile(tmp_path / name)([1.0]).tolist() == [-1]


def test_a_stated_size_is_checked_even_if_it_names_one_that_a_branch_found():
    body = """
    %z = flow.if(%go) : f32[?0, ?1] ^() { flow.yield(%x) } ^() { flow.yield(%w) }
    %y = nn.relu(%z) : f32[?1, ?1]"""
    model = compiled(text(body, "%go: bool[], %x: f32[2, 2], %w: f32[3, 40]"))
    x, w = np.ones((2, 2)), np.ones((3, 40))
    np.testing.assert_array_equal(model(True, x, w), x)
    with pytest.raises(InputError, match="is 3, but is said to be 40"):
        model(False, x, w)


def test_attributes_that_are_left_out_have_their_defaults():
    body = """
    %order = tensor.argsort(%x)
    %padded = tensor.pad(%order) {low = [1], high = [0]}
    %size = tensor.from_dims {values = [n], shape = []}
    %y = arith.add(%padded, %size)"""
    module, x = stepwell.parse(text(body)), np.array([5, 9, 7], "f4")
    for y in (stepwell.compile(module)(x), *stepwell.evaluate(module, {"x": x})):
        assert y.tolist() == [3, 3, 5, 4]


def test_a_typed_branch_may_hold_untyped_values():
    body = """
    %y = flow.if(%go) : f32[n] ^() { %z = arith.neg(%x) flow.yield(%z) } ^() { flow.yield(%x) }"""
    source = text(body, "%go: bool[], %x: f32[n]")
    assert compiled(source)(True, [1.0]).tolist() == [-1]
    with pytest.raises(ModelError, match="is said to give i32"):
        compiled(source.replace(": f32[n] ^", ": i32[n] ^"))


def test_the_example_in_the_manual():
    page = (Path(__file__).parents[2] / "docs" / "ir-text.md").read_text()
    module = stepwell.parse(re.search("```mlir.(.*?)```", page, re.DOTALL)[1])
    assert [op.nodes for op in module.walk()][1:4] == [["line 3"], ["scale"], ["scale"]]
    np.testing.assert_allclose(stepwell.evaluate(module, {"x": np.ones((1, 8))})[0], 0.125)


def test_in_version_1_a_location_holds_for_one_op():
    module = stepwell.parse(text('%z = arith.neg(%x) loc("first" "onnx Neg")\n%y = arith.neg(%z)'))
    assert [op.nodes for op in module.walk()][1:3] == [["first"], ["line 4"]]


def test_loops_name_each_node_once_and_group_their_sums():
    with Graph() as graph:
        x = graph.input("x", np.float32, ["n", 16])
        with located(Location.of("the product", "test")):
            x = x @ tensor.constant(np.eye(16, dtype="f4"))
        with located(Location.of("its activation", "test")):
            graph.output("y", abs(x))
    loops = stepwell.Pipeline.default().run(graph.module, target="x86-64-v3")
    printed = str(loops)
    assert printed.count('"the product"') == printed.count('"its activation"') == 1
    assert sum(map(len, re.findall(r" loc\(#\w+\)|\n#loc.*", printed))) < 0.15 * len(printed)
    assert re.search(r"%\d+:12 = loop.for\(.*\) : 12 x f32x8 .*: 12 x f32x8\)", printed)
    parsed = stepwell.parse(printed)
    assert str(parsed) == printed
    assert [op.location for op in parsed.walk()] == [op.location for op in loops.walk()]


def test_runs_longer_than_a_count_read_back():
    source = text(f"%y = tensor.concat({', '.join(['%x'] * 600)}) {{axis = 0}}")
    printed = str(stepwell.parse(source))
    assert "(256 x %0, 256 x %0, 88 x %0)" in printed
    assert stepwell.evaluate(stepwell.parse(printed), {"x": [1.0]})[0].shape == (600,)
