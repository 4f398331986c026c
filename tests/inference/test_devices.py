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

from rainmap import api
from rainmap.core.errors import RainmapError
from rainmap.inference import worker
from rainmap.models import devices as batching
from rainmap.models.devices import resolve_device, run_in_batches
from rainmap.models.model import cold_cloud
from tests.support.mapping import clouds, region_of, untrained

CPU, META, CUDA = torch.device("cpu"), torch.device("meta"), torch.device("cuda:0")
ITEMS = np.arange(20, dtype=np.float32)


@pytest.mark.parametrize("arch", ["cold-cloud", "cloud-stats", "rainrunner", "rainrunner-r"])
def test_a_model_and_its_batches_go_to_the_device_and_stay_there(arch, monkeypatch):
    monkeypatch.setattr(worker, "resolve_device", torch.device)
    original = cold_cloud() if arch == "cold-cloud" else untrained(arch)
    model, device = worker.TileMapper(original, "meta").on_device()
    side = model.margin(3.0).total + 4
    outputs = {}

    def compute(kelvin, some):
        outputs.update(model(kelvin, 3.0))
        return {}  # a meta tensor has no values to bring back

    run_in_batches(compute, np.zeros((2, 6, 1, side, side), np.float32), device, 1)

    found = {name: (value.device, value.shape) for name, value in outputs.items()}
    assert found == dict.fromkeys(original.outputs, (META, (2, 4, 4)))
    assert all(weights.is_cpu for weights in original.state_dict().values())


def test_a_worker_copies_the_model_once(monkeypatch):
    monkeypatch.setattr(worker, "resolve_device", resolve := Mock(return_value=CPU))
    imagery = clouds(24, (40, 40))

    api.predict(imagery, region_of(imagery, 16, 15), model=untrained(), tile=4)

    assert resolve.call_count == 1


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("no room"), RuntimeError("MPS backend out of memory")]
)
def test_batches_are_halved_until_they_fit(error):
    tried = []

    def compute(batch, some):
        tried.append(len(batch))
        if len(batch) > 3 or (some.start >= 16 and len(batch) > 1):  # memory shrinks on the way
            raise error
        return {"double": 2 * batch, "position": torch.arange(20)[some]}

    outputs = run_in_batches(compute, ITEMS, CPU, 1)

    assert tried == [20, 10, 5, *[2] * 9, *[1] * 4]
    np.testing.assert_array_equal(outputs["double"], 2 * ITEMS)
    np.testing.assert_array_equal(outputs["position"], ITEMS)


def test_a_device_with_no_room_for_one_item_is_named():
    with pytest.raises(RainmapError, match="meta has too little free memory"):
        run_in_batches(Mock(side_effect=torch.OutOfMemoryError()), ITEMS, META, 1)


def test_other_failures_are_not_taken_for_a_lack_of_memory():
    compute = Mock(side_effect=RuntimeError("shapes differ"))

    with pytest.raises(RuntimeError, match="shapes differ"):
        run_in_batches(compute, ITEMS, CPU, 1)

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
def test_choosing_a_gpu_turns_tensorfloat_off():
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = True

    chosen = [str(resolve_device(name)) for name in ("auto", "cuda", " CUDA:1", "cpu")]

    assert chosen == ["cuda:0", "cuda:0", "cuda:1", "cpu"]
    assert not torch.backends.cudnn.allow_tf32
    assert not torch.backends.cuda.matmul.allow_tf32
    with pytest.raises(RainmapError, match="one of: cuda:0, cuda:1"):
        resolve_device("cuda:2")


@pytest.mark.usefixtures("fake_cuda")
def test_gpu_batches_are_sized_from_free_memory_and_run_two_at_a_time():
    sizes, inside, crowds = set(), set(), []

    def compute(batch, some):
        sizes.add(len(batch))
        inside.add(threading.get_ident())
        time.sleep(0.005)
        crowds.append(len(inside))
        inside.remove(threading.get_ident())
        return {"same": batch}

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: run_in_batches(compute, ITEMS, CUDA, 100), range(8)))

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
