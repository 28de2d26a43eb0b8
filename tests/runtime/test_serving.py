import copy
import importlib
import multiprocessing
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import stepwell
from stepwell.runtime import threads
from tests import models
from tests.models import WEIGHTS, Case, rows
from tests.runtime.cgroups import QUOTAS, write_cgroups

on_linux = pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="it reads Linux's /proc")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "everything.swell"
    stepwell.compile(models.everything()).save(path)
    return path


def check(model, count, seed=0):
    x = rows(count, seed)
    y, entry, _, calls = model(x, [seed % 3], 5)
    np.testing.assert_array_equal(y, np.einsum("ik,kj->ij", x, WEIGHTS))
    assert entry == models.TABLE[seed % 3]
    return int(calls)


def test_eight_threads_call_one_model():
    model = stepwell.compile(models.product(), threads=2)

    def is_right(seed):
        x = rows(seed * 37 % 900, seed)
        return np.array_equal(model(x), np.einsum("ik,kj->ij", x, WEIGHTS))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_right, range(200)))


def test_calls_to_a_model_with_state_take_turns_from_the_first(saved):
    model, barrier = copy.copy(stepwell.load(saved, threads=2)), threading.Barrier(8)

    def calls(seed):
        barrier.wait()
        return [check(model, 300, seed) for _ in range(5)]

    with ThreadPoolExecutor(8) as pool:
        assert sorted(n for found in pool.map(calls, range(8)) for n in found) == list(range(100, 140))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_while_other_threads_run_and_load(saved):
    model, stop = stepwell.load(saved, threads=2), threading.Event()

    def repeat(action):
        while not stop.is_set():
            action()

    def child():
        check(model, 2000)
        check(stepwell.load(saved, threads=2), 2000)

    x = rows(20_000)
    with ThreadPoolExecutor(2) as pool:
        busy = [pool.submit(repeat, f) for f in (lambda: model(x, [0], 5), lambda: stepwell.load(saved))]
        try:
            for _ in range(8):
                # A pool's thread would join the pool's others as it ends, so the child leaves directly.
                process = multiprocessing.get_context("fork").Process(target=lambda: os._exit(child() or 0))
                process.start()
                process.join(120)
                process.kill()
                assert process.exitcode == 0
        finally:
            stop.set()
    assert [future.exception() for future in busy] == [None, None]


def test_a_pickle_carries_the_state_on(saved):
    model = stepwell.load(saved)
    assert [check(model, 3), check(model, 3)] == [100, 101]
    twin = pickle.loads(pickle.dumps(model))
    assert [check(twin, 3), check(twin, 2000), check(model, 3)] == [102, 103, 102]
    twin.reset()
    assert check(twin, 3) == 100


def test_weights_are_aligned_wherever_a_pickle_puts_them():
    buffers = []
    data = pickle.dumps(stepwell.compile(models.product()), 5, buffer_callback=buffers.append)
    twin = pickle.loads(data, buffers=[memoryview(b"." + bytes(buffer))[1:] for buffer in buffers])
    assert buffers and twin._program.weights.ctypes.data % 64 == 0
    np.testing.assert_array_equal(twin(rows(9)), rows(9) @ WEIGHTS)


@pytest.mark.parametrize("name", ["onnx/initializer_default_can_be_overridden", "onnx/branch_changes_rank"])
def test_models_with_variants_pickle(name, tmp_path, monkeypatch):
    importlib.import_module("distributed")  # it makes every exception pickle with its traceback and context
    case = Case(name, tmp_path / "case")
    monkeypatch.chdir(case.folder)
    model = stepwell.compile(case.path.name)
    monkeypatch.chdir(tmp_path)
    twin = pickle.loads(pickle.dumps(model))
    assert (twin.inputs, twin.outputs) == (model.inputs, model.outputs)
    case.check(twin.run)
    case.path.unlink()
    case.check(pickle.loads(pickle.dumps(twin)).run)


@on_linux
def test_dropping_a_model_frees_its_threads_code_and_weights(saved):
    script = """
        import gc, os, sys, time, numpy, stepwell
        gc.disable()

        def held():
            maps = [line.split() for line in open("/proc/self/maps")]
            code = [line for line in maps if "x" in line[1] and len(line) == 5]
            return len(os.listdir("/proc/self/task")), len(code), sum(sys.argv[1] in line for line in maps)

        stepwell.load(sys.argv[1])
        before = held()
        model = stepwell.load(sys.argv[1], threads=3)
        model(numpy.ones((2000, 32), "f"), [0], 5)
        print(*numpy.subtract(held(), before))
        workers = map(int, os.listdir("/proc/self/task"))
        assert all(os.sched_getaffinity(worker) == os.sched_getaffinity(0) for worker in workers)
        del model
        time.sleep(0.2)  # a thread that has been joined is listed for a moment longer
        print(*numpy.subtract(held(), before))
    """
    assert models.python(script, saved).splitlines() == ["2 2 1", "0 0 0"]


@pytest.mark.parametrize(("memberships", "files", "cpus"), QUOTAS)
def test_quotas_of_containers_and_services(memberships, files, cpus, tmp_path):
    write_cgroups(tmp_path, memberships, files)
    assert threads._quota(tmp_path) == cpus


def test_the_default_thread_count_is_found_where_the_model_runs(monkeypatch):
    data = pickle.dumps(stepwell.compile(models.product()))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(5)), raising=False)
    for quota, expected in [(None, 5), (3, 3), (9, 5)]:
        monkeypatch.setattr(threads, "_quota", lambda _, quota=quota: quota)
        assert pickle.loads(data)._loaded().threads == expected
