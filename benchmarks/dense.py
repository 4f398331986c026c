"""RainRunner's dense pass against well-batched patches, for a 12-image map of northern Ghana."""

from functools import partial

import torch
from torch import Tensor

from benchmarks.timing import compare, report, timed
from rainmap.models.network import PatchNetwork
from tests.support.mapping import FULL_RAINRUNNER, untrained

NORTH_GHANA = (120, 132)  # in SEVIRI's pixels


def best_batch_size(network: PatchNetwork, kelvin: Tensor) -> int:
    sample = kelvin[..., : 31 + 4, : 31 + 32]
    return min((2, 4, 8, 16, 32, 64), key=lambda size: timed(partial(network.slide, sample, size)))


@torch.inference_mode()
def main() -> None:
    torch.manual_seed(0)
    network = untrained(minutes=15, **FULL_RAINRUNNER).network
    kelvin = 200 + 100 * torch.rand(1, 12, 1, *(size + 31 for size in NORTH_GHANA))
    size, maps = best_batch_size(network, kelvin), {}
    print(f"{torch.get_num_threads()} threads, and patches {size} at a time")

    dense = timed(lambda: maps.update(dense=network(kelvin, None)), repeats=5)
    patches = timed(lambda: maps.update(patches=network.slide(kelvin, size)))

    compare("Dense pass", patches, dense, at_least=50)
    difference = maps["dense"]["logit"].sigmoid() - maps["patches"]["logit"].sigmoid()
    report("Largest difference in probability", float(difference.abs().max()), "", at_most=1e-5)


if __name__ == "__main__":
    main()
