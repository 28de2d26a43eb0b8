"""Small models, trained and then exported by skl2onnx and onnxmltools. Each gives a model and its rows."""

import lightgbm
import numpy as np
import onnxmltools
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import compose, ensemble, impute, linear_model, pipeline, preprocessing, svm, tree

EXPORTS = []
FEATURES = 5


def export(build):
    EXPORTS.append(build)
    return build


def table(classes=0, *, targets=1, gaps=False, rows=200):
    """Rows, and labels or targets that follow from them. The last feature is a category from 0 to 11."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, FEATURES)).round(1)
    x[:, -1] = rng.integers(0, 12, rows)
    y = np.sin(x[:, :targets]) + x[:, 1:2] * x[:, 2:3] + np.isin(x[:, -1:], (1, 4, 5, 9)) * 2
    y = y[:, 0] if targets == 1 else y
    if classes:
        y = np.digitize(y, np.quantile(y, np.linspace(0, 1, classes + 1)[1:-1]))
    if gaps:
        x[rng.random(x.shape) < 0.15] = np.nan
    return x.astype(np.float32), y


def from_sklearn(estimator, x, y, ml_opset=3):
    opsets = {"": 17, "ai.onnx.ml": ml_opset}
    return skl2onnx.to_onnx(estimator.fit(x, y), x[:1], target_opset=opsets), x


def from_booster(convert, estimator, x, y, **options):
    return convert(
        estimator.fit(x, y, **options), initial_types=[("X", FloatTensorType([None, FEATURES]))]
    ), x


@export
def random_forest():
    """A forest of three classes whose labels are not their positions, with missing values and a ZipMap."""
    x, y = table(3, gaps=True)
    return from_sklearn(ensemble.RandomForestClassifier(5, max_depth=7, random_state=0), x, y * 10 - 5)


@export
def binary_tree():
    """One tree of two classes, in version 1 of the op, which has a score for one class only."""
    return from_sklearn(tree.DecisionTreeClassifier(max_depth=4, random_state=0), *table(2), ml_opset=1)


@export
def extra_trees_of_two_targets():
    """More trees than one batch holds, each leaf with two targets."""
    return from_sklearn(ensemble.ExtraTreesRegressor(35, max_leaf_nodes=5, random_state=0), *table(targets=2))


@export
def gradient_boosting():
    """Boosted trees of two classes, with a base value and a logistic transform."""
    return from_sklearn(ensemble.GradientBoostingClassifier(n_estimators=6, random_state=0), *table(2))


@export
def isolation_forest():
    """Trees that give the numbers of their leaves, which label encoders turn into path lengths."""
    return from_sklearn(ensemble.IsolationForest(n_estimators=2, max_samples=16, random_state=0), *table())


@export
def xgboost_classes():
    """XGBoost with three classes and missing values. Rows lie exactly on its thresholds."""
    estimator = xgboost.XGBClassifier(n_estimators=4, max_depth=3, n_jobs=1)
    return from_booster(onnxmltools.convert_xgboost, estimator, *table(3, gaps=True))


@export
def xgboost_binary():
    """XGBoost with two classes."""
    estimator = xgboost.XGBClassifier(n_estimators=4, max_depth=3, n_jobs=1)
    return from_booster(onnxmltools.convert_xgboost, estimator, *table(2))


@export
def lightgbm_categories():
    """LightGBM with a categorical feature and missing values."""
    options = {"min_data_per_group": 2, "min_child_samples": 3, "cat_smooth": 1, "verbose": -1, "n_jobs": 1}
    estimator = lightgbm.LGBMRegressor(n_estimators=3, num_leaves=6, **options)
    return from_booster(onnxmltools.convert_lightgbm, estimator, *table(gaps=True), categorical_feature=[4])


@export
def lightgbm_binary():
    """LightGBM with two classes and a ZipMap."""
    estimator = lightgbm.LGBMClassifier(n_estimators=4, num_leaves=6, verbose=-1, n_jobs=1)
    return from_booster(onnxmltools.convert_lightgbm, estimator, *table(2))


@export
def prepared_logistic_regression():
    """An imputer, a scaler, a normaliser, a binariser and a one-hot encoder before a linear classifier."""
    x, y = table(3, gaps=True)
    x[:, 3:] = np.nan_to_num(x[:, 3:])
    steps = impute.SimpleImputer(), preprocessing.StandardScaler(), preprocessing.Normalizer()
    columns = compose.make_column_transformer(
        (pipeline.make_pipeline(*steps), [0, 1, 2]),
        (preprocessing.Binarizer(threshold=0.25), [3]),
        (preprocessing.OneHotEncoder(sparse_output=False), [4]),
    )
    return from_sklearn(pipeline.make_pipeline(columns, linear_model.LogisticRegression()), x, y)


@export
def ridge():
    """A linear regression of two targets."""
    return from_sklearn(linear_model.Ridge(), *table(targets=2))


@export
def svc_probabilities():
    """An RBF machine of four classes, whose pairs' probabilities are coupled."""
    return from_sklearn(svm.SVC(probability=True, random_state=0), *table(4, rows=60))


@export
def svc_binary():
    """A polynomial machine of two classes, which gives raw scores."""
    return from_sklearn(svm.SVC(kernel="poly", degree=2, coef0=1, gamma=0.01), *table(2, rows=60))


@export
def svr():
    """A regression with a sigmoid kernel."""
    return from_sklearn(svm.SVR(kernel="sigmoid", gamma=0.01), *table(rows=60))
