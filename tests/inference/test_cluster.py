"""A real `dask scheduler` and two `dask worker` processes, on loopback."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import distributed
import pytest
import xarray as xr

from rainmap import api
from rainmap.core.errors import RainmapError
from rainmap.inference import cluster as cluster_module
from tests.support.mapping import clouds, region_of, save_images, untrained, wait_until

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("imagery")
    imagery, model = clouds(24 * 6, (60, 50), interval="1h"), untrained(minutes=60)
    save_images(imagery.drop_isel(time=[4]), folder, per_file=24)

    def run(output=None, imagery=folder, region=region_of(imagery, 16, 15), **options):  # noqa: B008
        return api.predict(imagery, region, output, model=model, tile=20, **options)

    return SimpleNamespace(run=run, folder=folder, expected=run().load())


@pytest.fixture
def cluster(tmp_path_factory):
    folder, processes = tmp_path_factory.mktemp("cluster"), []
    contact = folder / "scheduler.json"

    def start(*arguments, **options):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK, "--scheduler-file", contact]
        with (folder / f"{len(processes)}.log").open("w") as log:
            processes.append(
                subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, **options)
            )
        return processes[-1]

    try:
        start("scheduler", "--port", "0")
        wait_until(lambda: contact.exists() and contact.read_text().endswith("}"))
        for _ in range(2):
            start("worker", "--nthreads", "1", "--no-nanny", "--local-directory", folder)
        address = json.loads(contact.read_text())["address"]
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=180)
            yield SimpleNamespace(address=address, client=client, start=start, processes=processes)
    finally:
        for process in processes:
            process.kill()
            process.wait()


def killing_midway(victim, run, folder):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        wait_until(lambda: (folder / "netcdf/rainmap_20200701.nc").exists() or running.done())
        victim.kill()
        was_midway = not running.done()
        result = running.result()
    assert was_midway
    return result


def test_a_cluster_through_its_life(cluster, job, tmp_path, monkeypatch):
    """One test, because the cluster is slow to start and is used up as it goes."""

    def run(folder, **options):
        return job.run(tmp_path / folder, scheduler=cluster.address, **options)

    with pytest.raises(RainmapError, match="cuda:99 is not available"):
        run("refused", device="cuda:99")
    with monkeypatch.context() as patch:
        patch.setattr(cluster_module, "__version__", "0.0.0")
        with pytest.raises(RainmapError, match=r"has rainmap .* with rainmap 0\.0\.0"):
            run("refused")
    if sys.platform == "linux":  # where this path is another folder to each process
        monkeypatch.chdir(job.folder)
        with pytest.raises(RainmapError, match="cannot see /proc/self/cwd"):
            run("refused", imagery="/proc/self/cwd")
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['rainmap'] = None")
    bare = cluster.start("worker", "--no-nanny", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    cluster.client.wait_for_workers(3, timeout=180)
    with pytest.raises(RainmapError, match=r"The worker .*No module named 'rainmap"):
        run("refused")
    bare.kill()
    assert not (tmp_path / "refused").exists()

    maps = killing_midway(cluster.processes[1], lambda: run("one"), tmp_path / "one")
    xr.testing.assert_allclose(maps, job.expected, atol=1e-5, rtol=0)

    with pytest.raises(RainmapError, match="Lost the dask scheduler"):
        killing_midway(cluster.processes[0], lambda: run("two"), tmp_path / "two")
    resumed = job.run(tmp_path / "two")
    assert resumed.attrs["windows_reused"] >= 8
    xr.testing.assert_allclose(resumed, job.expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("scheme", ["tcp", "http"])
def test_an_address_where_no_scheduler_listens(job, tmp_path, monkeypatch, scheme):
    monkeypatch.setattr(cluster_module, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"{scheme}://127.0.0.1:{silent.getsockname()[1]}"

        with pytest.raises(RainmapError, match=f"No dask scheduler answers at {address}"):
            job.run(tmp_path / "maps", scheduler=address)

    assert not (tmp_path / "maps").exists()
