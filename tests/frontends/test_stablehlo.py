"""StableHLO that JAX does not write, files that are wrong, and `jax.export.Exported`."""

import sys

import numpy as np
import pytest

import stepwell
from stepwell import extend
from stepwell.frontends.stablehlo import CONVERTERS

pytest.importorskip("jaxlib")

rng = np.random.default_rng(0)


def program(signature, body, rest=""):
    return f"func.func @main{signature} {{\n{body}\n}}\n{rest}".encode()


def kinds_in(source):
    return {op.name for op in stepwell.import_model(source).body.walk()}


def sort_by(comparator):
    return program(
        "(%x: tensor<?x2xi32>) -> tensor<?x2xi32>",
        f"""%y = "stablehlo.sort"(%x) ({{ ^bb0(%a: tensor<i32>, %b: tensor<i32>):
              %ten = stablehlo.constant dense<10> : tensor<i32>
              %p = stablehlo.divide %a, %ten : tensor<i32>
              %q = stablehlo.divide %b, %ten : tensor<i32>
              {comparator} : (tensor<i32>, tensor<i32>) -> tensor<i1>
              stablehlo.return %c : tensor<i1>
            }}) {{dimension = 0 : i64, is_stable = true}} : (tensor<?x2xi32>) -> tensor<?x2xi32>
            return %y : tensor<?x2xi32>""",
    )


@pytest.mark.parametrize(
    ("comparator", "has_keys"),
    [
        ("%c = stablehlo.compare LT, %q, %p", True),
        ("%d = stablehlo.subtract %p, %q : tensor<i32>\n%n = stablehlo.negate %d : tensor<i32>\n"
         "%c = stablehlo.compare LT, %n, %d", False),
    ],
)  # fmt: skip
def test_any_comparator_sorts_stably(comparator, has_keys):
    model = stepwell.compile(sort_by(comparator))
    for length in (0, 1, 2, 5, 64, 77):
        x = rng.integers(0, 60, (length, 2), np.int32)
        np.testing.assert_array_equal(
            model(x), np.take_along_axis(x, np.argsort(-(x // 10), 0, stable=True), 0)
        )
    assert ("tensor.argsort" in kinds_in(sort_by(comparator))) == has_keys


@pytest.mark.parametrize("lower", [True, False])
def test_cholesky_and_every_triangular_solve(lower):
    forms = [(left, turned) for left in (True, False) for turned in (True, False)]
    matrix, flag = "tensor<2x4x4xf64>", str(lower).lower()
    lines = [f"%t = stablehlo.cholesky %a, lower = {flag} : {matrix}"]
    for k, (left, turned) in enumerate(forms):
        lines.append(
            f'%x{k} = "stablehlo.triangular_solve"(%t, %b) {{left_side = {str(left).lower()}, lower = {flag},'
            f"unit_diagonal = false, transpose_a = #stablehlo<transpose {'' if turned else 'NO_'}TRANSPOSE>}}"
            f": ({matrix}, {matrix}) -> {matrix}"
        )
    types = ", ".join([matrix] * 5)
    lines.append(f"return %t, %x0, %x1, %x2, %x3 : {types}")
    b = rng.standard_normal((2, 4, 4))
    a = b @ b.mT + np.eye(4)
    factor, *solved = stepwell.compile(
        program(f"(%a: {matrix}, %b: {matrix}) -> ({types})", "\n".join(lines))
    )(a, b)
    np.testing.assert_allclose(factor, np.linalg.cholesky(a, upper=not lower), atol=1e-12)
    for (left, turned), x in zip(forms, solved, strict=True):
        used = factor.mT if turned else factor
        np.testing.assert_allclose(used @ x if left else x @ used, b, atol=1e-12)


def test_a_branch_and_tuples():
    pair = "tuple<tensor<2xf32>, tensor<i1>>"
    source = program(
        f"(%x: tensor<2xf32>, %c: tensor<i1>) -> {pair}",
        f"""%r = "stablehlo.if"(%c) ({{
              stablehlo.return %x : tensor<2xf32>
            }}, {{
              %t = stablehlo.tuple %x, %c : {pair}
              %e = stablehlo.get_tuple_element %t[0] : ({pair}) -> tensor<2xf32>
              %n = stablehlo.negate %e : tensor<2xf32>
              stablehlo.return %n : tensor<2xf32>
            }}) : (tensor<i1>) -> tensor<2xf32>
            %both = stablehlo.tuple %r, %c : {pair}
            return %both : {pair}""",
    )
    model = stepwell.compile(source)
    assert [spec.name for spec in (*model.inputs, *model.outputs)] == ["arg0", "arg1", "result0", "result1"]
    assert [model(np.float32([1, 2]), c)[0].tolist() for c in (True, False)] == [[1, 2], [-1, -2]]


def constant(value, type, rest=""):
    return program(f"() -> {type}", f"%c = stablehlo.constant {value} : {type}\nreturn %c : {type}", rest)


def test_constants_in_every_spelling():
    resources = '{-# dialect_resources: { builtin: { w: "0x040000000000803F00000040" } } #-}'
    assert stepwell.compile(constant("dense_resource<w>", "tensor<2xf32>", resources))().tolist() == [1, 2]
    halves = stepwell.compile(constant("dense<[1.5, 0xFF80]>", "tensor<2xbf16>"))()
    assert halves.astype(float).tolist() == [1.5, -np.inf]
    long = stepwell.compile(constant(f"dense<{[float(k) for k in range(200)]}>", "tensor<200xbf16>"))()
    assert long.astype(float).tolist() == list(range(200))


def test_a_constant_of_equal_elements_is_stored_once():
    module = stepwell.import_model(constant("dense<2.0>", "tensor<100000x100000xf32>"))
    assert [op.result.rank for op in module.body.walk() if op.name == "tensor.constant"] == [0]


def test_a_file_as_an_editor_saves_it(tmp_path):
    path = tmp_path / "Model.MLIR"
    path.write_bytes(b"\xef\xbb\xbf" + constant("dense<3>", "tensor<i32>").replace(b"\n", b"\r\n"))
    assert stepwell.compile(path)() == 3


VECTOR = "(%x: tensor<2xf32>) -> tensor<2xf32>"


def applying(op):
    return program(VECTOR, f"%y = {op} : (tensor<2xf32>) -> tensor<2xf32>\nreturn %y : tensor<2xf32>")


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (applying("stablehlo.tanh %z"), "not valid StableHLO: line 2: use of undeclared"),
        (
            applying("stablehlo.custom_call @my_kernel(%x)"),
            'custom_call.my_kernel: node "my_kernel at line 2"',
        ),
        (applying('"stablehlo.tanh"(%x) {twice = true}'), 'attribute "twice" is not supported'),
        (applying("call @main(%x)"), "cycle"),
        (constant("dense<1.0>", "tensor<f8E4M3FN>"), 'the type "f8E4M3FN" is not supported'),
        (constant("dense<(1.0, 2.0)>", "tensor<complex<f32>>"), "a complex output"),
        (constant("dense_resource<__elided__>", "tensor<2xf32>"), "were left out"),
        (b"ML\xefR\rStableHLO_v1.15.0\x00\x01g", "not valid StableHLO"),
        (b"module {}", "neither a main"),
    ],
)
def test_a_wrong_program_is_refused(source, words):
    with pytest.raises(stepwell.ModelError, match=words):
        stepwell.compile(source)


def test_a_name_may_hold_any_bytes():
    body = r'%y = stablehlo.tanh %x : tensor<2xf32> loc("é\22\\\FF")' + "\nreturn %y : tensor<2xf32>"
    (op,) = [op for op in stepwell.import_model(program(VECTOR, body)).body.walk() if op.name == "arith.tanh"]
    assert op.location.sources[0].name == 'é"\\\N{REPLACEMENT CHARACTER}'


def test_a_user_can_convert_a_custom_call():
    @extend.converts("stablehlo", "custom_call.my_scale")
    def scale(node):
        return node.inputs[0] * node.attributes["by"]

    try:
        model = stepwell.compile(applying("stablehlo.custom_call @my_scale(%x) {by = 3.0 : f32}"))
    finally:
        del CONVERTERS.converters["custom_call.my_scale"]
    assert model([1, 2]).tolist() == [3, 6]


def test_the_missing_extra_is_named(monkeypatch):
    for name in "isolation", "reader":
        monkeypatch.delitem(sys.modules, f"stepwell.frontends.stablehlo.{name}", raising=False)
    monkeypatch.setitem(sys.modules, "jaxlib.mlir", None)
    with pytest.raises(stepwell.UnsupportedError, match=r"stepwell\[stablehlo\]"):
        stepwell.compile(b"module {}")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


def exported(jax, function, *shapes, **options):
    scope = jax.export.SymbolicScope()
    types = jax.tree.map(
        lambda s: jax.ShapeDtypeStruct(jax.export.symbolic_shape(s, scope=scope), "float32"), shapes
    )
    return jax.export.export(jax.jit(function), **options)(*types)


def test_an_exported_function_keeps_its_names_and_sizes(jax):
    def layer(params, unused, x):
        with jax.named_scope("head"):
            return {"y": x @ params["w"], "rows": x.shape[0]}

    source = exported(jax, layer, {"w": "2*k, 3"}, "1", "batch, 2*k", platforms=["tpu", "cpu"])
    model = stepwell.compile(source)
    assert [(spec.name, spec.shape) for spec in model.inputs] == [
        ("params_w", ("2*k", 3)),
        ("unused", (1,)),
        ("x", ("batch", "2*k")),
    ]
    assert [spec.name for spec in model.outputs] == ["rows", "y"]
    rows, y = model(np.ones((4, 3)), [0], np.ones((5, 4)))
    assert rows == 5 and y.tolist() == [[4] * 3] * 5
    with pytest.raises(stepwell.InputError, match="remainder 1"):
        model(np.ones((3, 3)), [0], np.ones((5, 3)))
    assert "head/dot_general" in str(stepwell.import_model(source))
    assert len(stepwell.compile(source, outputs=["y"], shapes={"x": (2, 4)}).outputs) == 1


def test_an_input_that_the_program_leaves_out_is_still_an_input(jax):
    source = exported(jax, lambda unused, x: -x, "1", "")
    assert source.module_kept_var_idx == (1,)
    assert stepwell.compile(source)([0], 3) == -3


def test_a_program_for_several_platforms_takes_the_branch_of_the_cpu(jax):
    def function(x):
        return jax.lax.platform_dependent(x, cpu=lambda x: x + 1, default=lambda x: x + 2)

    assert stepwell.compile(exported(jax, function, "", platforms=["tpu", "cpu"]))(0) == 1


def test_a_running_total_is_a_scan_and_not_a_window(jax):
    assert "nn.cumulate" in kinds_in(exported(jax, jax.numpy.cumsum, "n"))


def test_a_loop_does_not_carry_its_weights(jax):
    def function(w, x):
        return jax.lax.fori_loop(0, 5, lambda _, x: w @ x, x)

    module = stepwell.import_model(exported(jax, function, "3, 3", "3"))
    (loop,) = [op for op in module.body.walk() if op.name == "flow.while"]
    assert max(value.rank for value in loop.results) == 1


def test_the_bits_of_the_default_generator_are_even_and_advance(jax):
    def function(x):
        state, first = jax.lax.rng_bit_generator(x.astype("uint32"), (4000,))
        return first, jax.lax.rng_bit_generator(state, (4000,))[1]

    first, second = stepwell.compile(exported(jax, function, "4"))([1, 2, 3, 4])
    assert len({*first, *second}) > 7990
    assert abs(np.unpackbits(first.view(np.uint8)).mean() - 0.5) < 0.01


def test_a_crash_of_the_bytecode_reader_is_an_error(tmp_path, monkeypatch):
    crashing = tmp_path / "python"
    crashing.write_text("#!/bin/sh\nkill -KILL $$\n")
    crashing.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(crashing))
    with pytest.raises(stepwell.ModelError, match="reader crashed"):
        stepwell.import_model(b"ML\xefR\x0d")
