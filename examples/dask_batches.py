"""Batch inference over Dask: compile once, send the model to each worker, and run slices of an array there.

pip install distributed
python examples/dask_batches.py model.onnx images.npy scores.npy

The model has one input and one output, and their first axis is the batch. Without --scheduler, it starts a
cluster on this machine. Workers need stepwell, but neither the model's file nor the time to compile it.
"""

import argparse
import contextlib
from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster

import stepwell


def predict(client, model, samples, batch):
    """The model's output for all samples, in their order."""
    remote = client.scatter(model, broadcast=True, hash=False)
    slices = client.scatter([samples[k : k + batch] for k in range(0, len(samples), batch)], hash=False)
    results = [client.submit(stepwell.Model.__call__, remote, part, pure=False) for part in slices]
    return np.concatenate(client.gather(results))


def local_cluster(workers):
    """It listens on the loopback interface alone."""
    return LocalCluster(
        host="127.0.0.1",
        n_workers=workers,
        threads_per_worker=1,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("samples", type=Path, help="a .npy file")
    parser.add_argument("results", type=Path, help="the .npy file to write")
    parser.add_argument("--batch", type=int, default=64, help="how many samples one task takes")
    parser.add_argument("--workers", type=int, default=2, help="how many the local cluster has")
    parser.add_argument("--scheduler", help="the address of a cluster that is running already")
    parser.add_argument("--target", help="the workers' kind of CPU, if it is not this machine's")
    arguments = parser.parse_args()

    # Dask runs one task on each core, so each call keeps to one thread.
    model = stepwell.compile(arguments.model, threads=1, target=arguments.target)
    with contextlib.ExitStack() as stack:
        cluster = arguments.scheduler or stack.enter_context(local_cluster(arguments.workers))
        client = stack.enter_context(Client(cluster))
        results = predict(client, model, np.load(arguments.samples), arguments.batch)
    np.save(arguments.results, results)
    print(f"wrote {results.dtype}{list(results.shape)} to {arguments.results}")


if __name__ == "__main__":
    main()
