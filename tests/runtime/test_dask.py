import os
import subprocess
import sys

import numpy as np
import pytest

from tests import models

# Every process of the cluster runs this first. It stops any use of a socket beyond this machine, and tells.
ONLY_LOOPBACK = """
import sys

def watch(event, arguments):
    if event in ("socket.bind", "socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        if arguments[1][0] not in ("127.0.0.1", "::1"):
            print("beyond loopback:", event, arguments[1], file=sys.stderr)
            raise RuntimeError("beyond loopback")

sys.addaudithook(watch)
"""


def test_the_example_on_a_local_cluster(tmp_path):
    pytest.importorskip("distributed")
    (tmp_path / "sitecustomize.py").write_text(ONLY_LOOPBACK)
    models.product().save(tmp_path / "m.ir")
    np.save(tmp_path / "x.npy", x := models.rows(1000))
    done = subprocess.run(
        [sys.executable, models.REPOSITORY / "examples/dask_batches.py", "m.ir", "x.npy", "y.npy"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, [tmp_path, models.REPOSITORY]))},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0 and "beyond loopback" not in done.stderr, done.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), x @ models.WEIGHTS)
