"""Times boosted and random forests in stepwell and in ONNX Runtime.

    python benchmarks/forest.py [--threads N] [--repeats N]

Each is trained on random data, exported to ONNX, and run on batches of several sizes. The two must agree.
It needs onnxruntime, scikit-learn, skl2onnx, onnxmltools, xgboost and lightgbm.
"""

import argparse
import statistics
import time

import lightgbm
import numpy as np
import onnxmltools
import onnxruntime
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.ensemble import RandomForestRegressor

import stepwell

FEATURES = 30
BATCHES = (1, 100, 10_000)
INPUTS = [("X", FloatTensorType([None, FEATURES]))]
rng = np.random.default_rng(0)


def rows(count):
    return rng.standard_normal((count, FEATURES), np.float32)


def exports():
    x = rows(5000)
    y = np.sin(x[:, :10] * x[:, 10:20]).sum(axis=1) + x[:, 20]
    boosted = xgboost.XGBRegressor(n_estimators=500, max_depth=6, learning_rate=0.05).fit(x, y)
    yield "XGBoost, 500 trees of depth 6", onnxmltools.convert_xgboost(boosted, initial_types=INPUTS)
    by_leaf = lightgbm.LGBMRegressor(n_estimators=300, num_leaves=31, verbose=-1).fit(x, y)
    yield "LightGBM, 300 trees of 31 leaves", onnxmltools.convert_lightgbm(by_leaf, initial_types=INPUTS)
    full = RandomForestRegressor(50, max_features="sqrt", random_state=0).fit(x, y)
    yield "Random forest, 50 full trees", skl2onnx.to_onnx(full, x[:1])


def median_ms(repeats, runner, inputs):
    time.sleep(0.2)  # lets the other's threads stop spinning
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        runner(inputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def race(name, exported, threads, repeats):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(exported.SerializeToString(), options)
    runners = stepwell.compile(exported, threads=threads).run, lambda inputs: session.run(None, inputs)
    for batch in BATCHES:
        inputs = {"X": rows(batch)}
        np.testing.assert_allclose(*(runner(inputs)[0] for runner in runners), rtol=1e-4, atol=1e-4)
        ours, theirs = (median_ms(repeats * (1 + 100 // batch), runner, inputs) for runner in runners)
        print(f"{name:34}{batch:8,}{ours:14.3f}{theirs:18.3f}{theirs / ours:9.2f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()
    print(f"{'':34}{'rows':>8}{'stepwell ms':>14}{'ONNX Runtime ms':>18}{'speed-up':>10}")
    for name, exported in exports():
        race(name, exported, options.threads, options.repeats)


if __name__ == "__main__":
    main()
