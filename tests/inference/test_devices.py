"""Devices. `meta` stands in for a GPU: mixing its tensors with the CPU's is an error too."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
import xarray as xr

from rainmap import api
from rainmap.core.errors import RainmapError
from rainmap.inference import mapper
from rainmap.models import devices as batching
from rainmap.models.devices import resolve_device, run_in_batches
from rainmap.models.model import cold_cloud
from tests.support.mapping import clouds, region_of, untrained

CPU, META, CUDA = torch.device("cpu"), torch.device("meta"), torch.device("cuda:0")
ITEMS = np.arange(20, dtype=np.float32)


@pytest.mark.parametrize("arch", ["cold-cloud", "cloud-stats", "rainrunner", "rainrunner-r"])
def test_a_model_and_its_batches_go_to_the_device_and_stay_there(arch, monkeypatch):
    monkeypatch.setattr(mapper, "resolve_device", torch.device)
    original = cold_cloud() if arch == "cold-cloud" else untrained(arch)
    model, device = mapper.Mapper(original, "meta", None, None, 1).on_device()
    side = model.margin(3.0).total + 4
    outputs = {}

    def compute(kelvin):
        outputs.update(model(kelvin, 3.0))
        return {}  # a meta tensor has no values to bring back

    list(run_in_batches(compute, np.zeros((2, 6, 1, side, side), np.float32), device, 1))

    found = {name: (value.device, value.shape) for name, value in outputs.items()}
    assert found == dict.fromkeys(original.outputs, (META, (2, 4, 4)))
    assert all(weights.is_cpu for weights in original.state_dict().values())


def test_a_worker_copies_the_model_once(monkeypatch, tmp_path):
    monkeypatch.setattr(mapper, "resolve_device", resolve := Mock(return_value=CPU))
    imagery = clouds(24, (40, 40))

    api.predict(imagery, region_of(imagery, 16, 15), tmp_path, model=untrained(), tile=4)

    assert resolve.call_count == 1


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("no room"), RuntimeError("MPS backend out of memory")]
)
def test_batches_shrink_until_they_fit(error, monkeypatch):
    monkeypatch.setattr(batching, "_CPU_BATCH_BYTES", 20)

    def compute(batch):
        if len(batch) > 3 or (batch[0] >= 16 and len(batch) > 1):  # memory shrinks on the way
            raise error
        return {"double": 2 * batch}

    outputs = run_in_batches(compute, ITEMS, CPU, 1)

    np.testing.assert_array_equal([one["double"] for one in outputs], 2 * ITEMS)


def test_a_batch_for_a_gpu_spans_tiles_windows_and_days(monkeypatch, tmp_path):
    imagery, model, sizes = clouds(24 * 2, (40, 41), interval="1h"), untrained(minutes=60), []
    region = region_of(imagery, 16, 15)  # 9 × 10 pixels, so 2 × 2 tiles
    expected = api.predict(imagery, region, model=model).load()
    model.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
    monkeypatch.setattr("rainmap.api._predict.resolve_device", torch.device)
    monkeypatch.setattr(mapper, "resolve_device", lambda name: CPU)
    monkeypatch.setattr(batching, "_CPU_BATCH_BYTES", 2**40)

    found = api.predict(imagery, region, tmp_path, model=model, device="cuda", tile=5)

    assert sizes == [16 * 4]
    xr.testing.assert_allclose(found, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("output", [None, "maps"])
def test_the_callers_torch_settings_are_neither_used_nor_changed(output, tmp_path, monkeypatch):
    def settings():
        backends = torch.backends
        precisions = (backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.matmul)
        return torch.get_num_threads(), *(one.fp32_precision for one in precisions)

    imagery, model, inside = clouds(24, (40, 40)), untrained(), set()
    model.register_forward_pre_hook(lambda *_: inside.add(settings()))
    monkeypatch.setattr(torch.backends, "fp32_precision", "tf32")
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        before, folder = settings(), output and tmp_path / output
        api.predict(imagery, region_of(imagery, 16, 15), folder, model=model).load()
        with ThreadPoolExecutor(1) as new_thread:
            after = {settings(), new_thread.submit(settings).result()}
    finally:
        torch.set_num_threads(threads)

    assert inside == {(1, "ieee", "ieee", "ieee")}
    assert after == {before} == {(3, "tf32", "tf32", "tf32")}


def test_a_device_with_no_room_for_one_item_is_named():
    with pytest.raises(RainmapError, match="meta has too little free memory"):
        next(run_in_batches(Mock(side_effect=torch.OutOfMemoryError()), ITEMS, META, 1))


def test_other_failures_are_not_taken_for_a_lack_of_memory():
    compute = Mock(side_effect=RuntimeError("shapes differ"))

    with pytest.raises(RuntimeError, match="shapes differ"):
        next(run_in_batches(compute, ITEMS, CPU, 1))

    assert compute.call_count == 1


@pytest.fixture
def fake_cuda(monkeypatch):
    """Two GPUs with 1,200 bytes free and 300 cached, whose tensors are really the CPU's."""
    stand_ins = {
        "device_count": lambda: 2,
        "mem_get_info": lambda device: (1200, 9000),
        "memory_reserved": lambda device: 400,
        "memory_allocated": lambda device: 100,
        "Stream": lambda device: Mock(),
        "default_stream": lambda device: None,
        "stream": nullcontext,
    }
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(batching, "_streams", {})
    monkeypatch.setattr(batching, "_send", lambda items, device: torch.from_numpy(items))


@pytest.mark.usefixtures("fake_cuda")
def test_choosing_a_gpu():
    chosen = [str(resolve_device(name)) for name in ("auto", "cuda", " CUDA:1", "cpu")]

    assert chosen == ["cuda:0", "cuda:0", "cuda:1", "cpu"]
    with pytest.raises(RainmapError, match="one of: cuda:0, cuda:1"):
        resolve_device("cuda:2")


@pytest.mark.usefixtures("fake_cuda")
def test_gpu_batches_are_sized_from_free_memory_and_run_two_at_a_time():
    sizes, inside, crowds = set(), set(), []

    def compute(batch):
        sizes.add(len(batch))
        inside.add(threading.get_ident())
        time.sleep(0.005)
        crowds.append(len(inside))
        inside.remove(threading.get_ident())
        return {"same": batch}

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: list(run_in_batches(compute, ITEMS, CUDA, 100)), range(8)))

    assert sizes == {5}
    assert max(crowds) == 2


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("arch", ["cloud-stats", "rainrunner", "rainrunner-r"])
def test_a_real_gpu_matches_the_cpu(arch):
    imagery, model = clouds(24, (130, 130)), untrained(arch)
    region = region_of(imagery, 50, 50)

    cpu, gpu = (api.predict(imagery, region, model=model, device=one) for one in ("cpu", "cuda"))

    np.testing.assert_allclose(gpu["rain_probability"], cpu["rain_probability"], atol=1e-4, rtol=0)


def test_the_gpu_benchmark_needs_only_torch_and_numpy():
    script = (
        "import sys, torch, numpy; before = set(sys.modules); import benchmarks.gpu; "
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before})"
    )

    imported = subprocess.check_output(
        [sys.executable, "-c", script], cwd=Path(__file__).parents[2]
    )

    others = set(imported.decode().split()) - sys.stdlib_module_names
    assert others - {"torch", "numpy"} == {"benchmarks", "rainmap"}
