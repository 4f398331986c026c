"""How many planted faults the gauge checks find, how many sound days they flag, and how fast.

Run: python -m benchmarks.checks [--tuning]

The limits in the checks were set with `--tuning`, which plants at every other station with other
seeds. Without it, faults go to the remaining stations, and only those are scored.
"""

import argparse
import logging
import time
from collections import Counter
from pathlib import Path

import numpy as np

from rainmap.rain.checks import check_gauges
from tests.support import gauge_faults as faults

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def skill(tuning: bool, rounds: int) -> None:
    networks = faults.real_networks(DATA)
    found, planted = Counter(), Counter()
    for name, network in networks.items():
        scored = np.arange(0, len(network.mm), 2) if tuning else network.held_out()
        share = network.flagged()[scored][network.sound()[scored]].mean()
        trials = faults.trials(network, scored, rounds, seed=0 if tuning else 1000)
        spill = np.mean([trial.sound_share for trial in trials])
        print(f"{name}: {share:.2%} of sound days flagged, and {spill:.2%} after planting")
        for trial in trials:
            planted[trial.kind, name] += 1
            found[trial.kind, name] += trial.found
    print(f"\n{'Found':22}" + "".join(f"{name:>11}" for name in networks))
    for kind in faults.KINDS:
        cells = (
            f"{found[kind, n]}/{planted[kind, n]}" if planted[kind, n] else "" for n in networks
        )
        print(f"{kind:22}" + "".join(f"{cell:>11}" for cell in cells))
    print(f"All: {found.total()} of {planted.total()}, {found.total() / planted.total():.1%}")


def speed() -> None:
    for what, network in (
        ("A year of 3,000 daily gauges", faults.simulated(3000, 365).gauges()),
        ("50 years of 100 daily gauges", faults.simulated(100, 18262).gauges()),
        ("8 gauges, 2.5 years of 5 minutes", faults.simulated(8, 913).gauges(steps_a_day=288)),
    ):
        began = time.process_time()
        checked = check_gauges(network)
        kept = len(checked.clean.readings)
        print(
            f"{what}: {len(network.readings):,} readings in {time.process_time() - began:.2f} s "
            f"of CPU, {1 - kept / len(network.readings):.3%} flagged"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--rounds", type=int, default=10, help="plantings of each kind")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    skill(arguments.tuning, arguments.rounds)
    speed()


if __name__ == "__main__":
    main()
