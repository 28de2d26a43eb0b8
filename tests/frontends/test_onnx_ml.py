"""The `ai.onnx.ml` domain, against formulas. Real exports are among the cases."""

import operator
import statistics

import numpy as np
import pytest
from onnx import numpy_helper

import stepwell
from tests.generators.onnx.builder import OnnxGraph, f32, i64

NAN, INF = float("nan"), float("inf")
TESTS = [operator.le, operator.lt, operator.ge, operator.gt, operator.eq, operator.ne]
MEMBER = len(TESTS)
EDGES = [-INF, -1.5, -0.0, 0.0, 0.1, 1.0, 2.0, INF]


def model_of(kind, *inputs, n=1, **attributes):
    g = OnnxGraph()
    names = [g.given(f"x{k}", x) for k, x in enumerate(inputs)]
    outputs = getattr(g, kind)(*names, n=n, domain="ai.onnx.ml", name="it", **attributes)
    g.output(*([outputs] if n == 1 else outputs))
    return g.model(domains=["ai.onnx.ml"])


def run(kind, *inputs, **attributes):
    return stepwell.compile(model_of(kind, *inputs, **attributes))(*inputs)


class Forest:
    """Random trees in the encoding of `TreeEnsemble`, with every kind of test."""

    def __init__(self, seed, trees, targets):
        self.rng = np.random.default_rng(seed)
        self.targets = targets
        self.branches, self.leaves = [], []
        self.roots = [self.branch(depth=1 + k % 5) for k in range(trees)]

    def branch(self, depth):
        rng = self.rng
        children = [self.child(depth - 1), self.child(depth - 1)]
        members = rng.choice(EDGES, rng.integers(6)).tolist()
        test = (rng.integers(MEMBER + 1), rng.integers(3), rng.choice(EDGES).item(), members, rng.integers(2))
        self.branches.append((*test, *children))
        return len(self.branches) - 1

    def child(self, depth):
        if depth and self.rng.random() < 0.8:
            return False, self.branch(depth)
        self.leaves.append((self.rng.integers(self.targets), self.rng.integers(-8, 9) / 4))
        return True, len(self.leaves) - 1

    def attributes(self):
        modes, features, splits, members, missing, trues, falses = zip(*self.branches, strict=True)
        sets = [
            value for mode, s in zip(modes, members, strict=True) if mode == MEMBER for value in [*s, NAN]
        ]
        return {
            "n_targets": self.targets,
            "tree_roots": self.roots,
            "nodes_modes": numpy_helper.from_array(np.uint8(modes)),
            "nodes_featureids": features,
            "nodes_splits": numpy_helper.from_array(np.float64(splits)),
            "membership_values": numpy_helper.from_array(np.float64(sets)),
            "nodes_missing_value_tracks_true": missing,
            "nodes_trueleafs": [int(is_leaf) for is_leaf, _ in trues],
            "nodes_truenodeids": [position for _, position in trues],
            "nodes_falseleafs": [int(is_leaf) for is_leaf, _ in falses],
            "nodes_falsenodeids": [position for _, position in falses],
            "leaf_targetids": [target for target, _ in self.leaves],
            "leaf_weights": numpy_helper.from_array(np.float64([weight for _, weight in self.leaves])),
        }

    def votes(self, row):
        found = [[] for _ in range(self.targets)]
        for position in self.roots:
            is_leaf = False
            while not is_leaf:
                mode, feature, split, members, missing, if_true, if_false = self.branches[position]
                x = row[feature]
                holds = x in members if mode == MEMBER else TESTS[mode](x, split)
                is_leaf, position = if_true if holds or (missing and x != x) else if_false
            found[self.leaves[position][0]].append(self.leaves[position][1])
        return found


@pytest.mark.parametrize(
    ("code", "aggregate", "trees", "targets", "dtype"),
    [
        (0, lambda votes: sum(votes) / 70, 70, 1, np.float32),
        (1, sum, 40, 3, np.float64),
        (2, lambda votes: min(votes, default=0), 3, 4, np.float32),
        (3, lambda votes: max(votes, default=0), 5, 2, np.float16),
    ],
)
def test_every_kind_of_test_on_edges_and_missing_values(code, aggregate, trees, targets, dtype):
    forest = Forest(code, trees, targets)
    x = forest.rng.choice([*EDGES, NAN, 0.5, 3.0, -2.0], (300, 3)).astype(dtype)
    got = run("TreeEnsemble", x, aggregate_function=code, **forest.attributes())
    assert got.dtype == dtype
    np.testing.assert_allclose(got, [list(map(aggregate, forest.votes(row))) for row in x.tolist()], 1e-6)


def chain(levels, **changes):
    """A tree that counts the whole numbers below its feature, up to `levels`."""
    steps = list(range(levels))
    return {
        "n_targets": 1,
        "nodes_treeids": [7] * (2 * levels + 1),
        "nodes_nodeids": list(range(2 * levels + 1)),
        "nodes_modes": ["BRANCH_LEQ"] * levels + ["LEAF"] * (levels + 1),
        "nodes_featureids": [0] * (2 * levels + 1),
        "nodes_values": [*map(float, steps), *[0.0] * (levels + 1)],
        "nodes_truenodeids": [levels + k for k in steps] + [0] * (levels + 1),
        "nodes_falsenodeids": [*steps[1:], 2 * levels] + [0] * (levels + 1),
        "target_treeids": [7] * (levels + 1),
        "target_nodeids": list(range(levels, 2 * levels + 1)),
        "target_ids": [0] * (levels + 1),
        "target_weights": [*map(float, steps), float(levels)],
    } | changes


def test_a_deep_tree_takes_no_more_code_than_a_shallow_one():
    x = f32([-1], [2.5], [700.5], [5000])
    assert run("TreeEnsembleRegressor", x, **chain(999)).ravel().tolist() == [0, 3, 701, 999]
    modules = [stepwell.import_model(model_of("TreeEnsembleRegressor", x, **chain(n))) for n in (99, 999)]
    shallow, deep = ([op.name for op in module.body.walk()] for module in modules)
    assert shallow == deep and "nn.decision_forest" in deep


def test_thresholds_in_float64_are_not_rounded():
    attributes = chain(1, nodes_values_as_tensor=numpy_helper.from_array(np.float64([0.1, 0, 0])))
    del attributes["nodes_values"]
    x = np.float64([[0.1], [np.nextafter(0.1, 1)]])
    assert run("TreeEnsembleRegressor", x, **attributes).ravel().tolist() == [0, 1]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"nodes_falsenodeids": [1, 0, 0, 0, 0]}, "a cycle"),
        ({"nodes_truenodeids": [9, 3, 0, 0, 0]}, "a node that does not exist"),
        ({"nodes_nodeids": [0, 1, 2, 3, 3]}, "have one id"),
        ({"target_ids": [0, 0, 1]}, "a target that does not exist"),
        ({"nodes_featureids": [0, 4, 0, 0, 0]}, "index 4 is out of range"),
        ({"nodes_values": [0.0]}, "nodes_values has 1 items"),
        ({"base_values": [1.0, 2.0]}, "2 base values"),
    ],
)
def test_a_damaged_tree_is_refused(changes, words):
    with pytest.raises(stepwell.ModelError, match=words):
        run("TreeEnsembleRegressor", f32([1]), **chain(2, **changes))


def test_labels_that_are_strings_are_refused_but_their_scores_run():
    x = f32([1, 2])
    attributes = {"coefficients": [1.0, 0, 0, 1], "intercepts": [0.0, 1], "classlabels_strings": ["a", "b"]}
    model = model_of("LinearClassifier", x, n=2, **attributes)
    with pytest.raises(stepwell.UnsupportedError, match="labels that are strings"):
        stepwell.compile(model)
    assert stepwell.compile(model, outputs=[model.graph.output[1].name])(x).tolist() == [[1, 3]]


@pytest.mark.parametrize(
    ("kind", "attributes", "words"),
    [
        ("LabelEncoder", {"keys_int64s": [1], "values_strings": ["a"]}, "values are strings"),
        ("OneHotEncoder", {"cats_strings": ["a"]}, "strings"),
        ("CategoryMapper", {"cats_int64s": [1], "cats_strings": ["a"]}, "CategoryMapper"),
    ],
)
def test_strings_are_refused_by_name(kind, attributes, words):
    with pytest.raises(stepwell.UnsupportedError, match=words):
        run(kind, i64(1), **attributes)


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        ("SOFTMAX_ZERO", [0, 1 / (1 + np.exp(0.74)), 1 / (1 + np.exp(-0.74))]),
        ("PROBIT", [-INF, *map(statistics.NormalDist().inv_cdf, (0.25, 0.99))]),
    ],
)
def test_rare_transforms(transform, expected):
    attributes = {"coefficients": [0.0, 0.25, 0.99], "targets": 3, "post_transform": transform}
    np.testing.assert_allclose(run("LinearRegressor", f32([1]), **attributes), [expected], 1e-5)


def test_one_row_of_coefficients_serves_two_classes():
    attributes = {"coefficients": [2.0], "intercepts": [0.0], "classlabels_ints": [4, 9]}
    labels, scores = run("LinearClassifier", f32([-1], [1]), n=2, post_transform="LOGISTIC", **attributes)
    assert labels.tolist() == [4, 9]
    np.testing.assert_allclose(scores, 1 / (1 + np.exp([[-2, 2], [2, -2]])), 1e-5)


def test_a_label_encoder_matches_nan_and_takes_the_last_of_equal_keys():
    attributes = {"keys_floats": [2.0, NAN, 1.0, 2.0], "values_int64s": [5, 6, 7, 8], "default_int64": 3}
    assert run("LabelEncoder", f32(1, 2, NAN, 0, 9), **attributes).tolist() == [7, 8, 6, 3, 3]


def test_an_unknown_category_is_an_error_unless_it_may_be_zeros():
    assert run("OneHotEncoder", i64(4, 2), cats_int64s=[1, 4]).tolist() == [[0, 1], [0, 0]]
    with pytest.raises(stepwell.InputError, match="not one of the categories"):
        run("OneHotEncoder", i64(4, 2), cats_int64s=[1, 4], zeros=0)


def test_features_are_cut_or_padded_to_their_widths():
    got = run("FeatureVectorizer", f32([1, 2, 3]), f32([4]), inputdimensions=[2, 3])
    assert got.tolist() == [[1, 2, 4, 0, 0]]


@pytest.mark.parametrize(("norm", "divisor"), [("MAX", 3), ("L1", 7), ("L2", 5)])
def test_a_normalizer_leaves_zeros_alone(norm, divisor):
    x = f32([3, -4], [0, 0])
    np.testing.assert_allclose(run("Normalizer", x, norm=norm), x / divisor, 1e-6)


def test_integers_are_imputed():
    got = run("Imputer", i64([-1, 2], [3, -1]), replaced_value_int64=-1, imputed_value_int64s=[7, 8])
    assert got.tolist() == [[7, 2], [3, 8]]
