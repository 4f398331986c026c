"""The networks on a GPU against the CPU, batched as `predict` does. Needs only torch and numpy.

python -m benchmarks.gpu [DEVICE]
"""

import copy
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from benchmarks.timing import report, timed
from rainmap.models.cloud_stats import CloudStats, CloudStatsLayout
from rainmap.models.devices import resolve_device, run_in_batches
from rainmap.models.network import Network
from rainmap.models.rainrunner import RainRunner, RainRunnerLayout, RainRunnerR, RainRunnerRLayout

PIXEL_KM = 3.0
THREADS = 4


def probabilities(network: Network, tiles: list[np.ndarray], device: torch.device) -> np.ndarray:
    """A thread for each tile under way, as in the engine, so that transfers overlap compute."""

    def compute(kelvin: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"probability": network(kelvin, PIXEL_KM)["logit"].sigmoid()}

    def map_tile(tile: np.ndarray) -> np.ndarray:
        torch.set_num_threads(1)
        working_bytes = tile[0].size * network.bytes_per_value
        answers = run_in_batches(compute, tile, device, working_bytes)
        return np.stack([outputs["probability"] for outputs in answers])

    with ThreadPoolExecutor(THREADS) as pool:
        return np.stack(list(pool.map(map_tile, tiles)))


def measure(name: str, network: Network, images: int, side: int, device: torch.device) -> None:
    padded = side + network.margin(PIXEL_KM).total
    tile = np.random.default_rng(0).uniform(200, 300, (2, images, 1, padded, padded)).astype("f4")
    maps = {}

    def rate(device: torch.device, count: int, repeats: int) -> float:
        placed = copy.deepcopy(network).to(device).eval()

        def work() -> None:
            maps[device] = probabilities(placed, [tile] * count, device)[0]

        return count * len(tile) * side**2 / timed(work, repeats).seconds

    cpu = torch.device("cpu")
    report(f"{name}, one CPU thread", one_thread := rate(cpu, 1, 1), "pixels a second")
    if device != cpu:
        report(f"{name}, {device}", fast := rate(device, 32, 3), "pixels a second")
        report("  against one CPU thread", fast / one_thread, "times as fast")
        report("  largest difference", np.abs(maps[device] - maps[cpu]).max(), "", at_most=1e-4)


def main(device_name: str = "auto") -> None:
    device = resolve_device(device_name)
    if device.type == "cuda":
        print(f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}")
    elif device.type == "cpu":
        print("No GPU: timing the CPU alone.")
    torch.manual_seed(0)
    measure("cloud-stats", CloudStats(CloudStatsLayout(), 6, 1), 6, 384, device)
    measure("RainRunner", RainRunner(RainRunnerLayout(), 12, 1), 12, 384, device)
    measure("RainRunner-R", RainRunnerR(RainRunnerRLayout(), 12, 1), 12, 32, device)


if __name__ == "__main__":
    main(*sys.argv[1:])
