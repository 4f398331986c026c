"""Map an archive on a SLURM cluster. Needs `pip install dask-jobqueue cryptography`.

    python slurm.py /shared/seviri north-ghana /shared/maps --queue compute --interface ib0
    python slurm.py /shared/seviri west-africa /shared/maps --queue gpu --interface ib0 --gpu

Run it where jobs can be submitted and the compute nodes can reach it. They write the maps, so
they must see the output too. If it is stopped, or runs out of time, run it again to carry on.
"""

import argparse
import sys

from dask_jobqueue import SLURMCluster

from rainmap import api
from rainmap.cli import summaries
from rainmap.core.progress import show_progress


def main() -> int:
    parser = argparse.ArgumentParser(description="Map an archive on a SLURM cluster.")
    for name in ("imagery", "region", "output"):
        parser.add_argument(name)
    parser.add_argument("--queue", required=True, help="the SLURM partition")
    parser.add_argument("--interface", required=True, help="the nodes' network, such as ib0")
    parser.add_argument("--jobs", type=int, default=4)
    parser.add_argument("--gpu", action="store_true", help="one worker and one GPU for each job")
    given = parser.parse_args()

    with SLURMCluster(
        queue=given.queue,
        interface=given.interface,
        walltime="04:00:00",
        cores=4,
        memory="16GB",
        # Processes scale better than threads, but would split a GPU's memory.
        processes=1 if given.gpu else 4,
        job_extra_directives=["--gres=gpu:1"] if given.gpu else [],
        security=True,  # or anyone who can reach the scheduler could run code as you
        scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--no-dashboard"],
    ) as cluster:
        cluster.scale(jobs=given.jobs)
        device = "cuda" if given.gpu else "cpu"
        with show_progress():
            maps = api.predict(
                given.imagery, given.region, given.output, device=device, scheduler=cluster
            )
    print(summaries.of_maps(maps))
    for problem in maps.attrs["unreadable"]:
        print(problem, file=sys.stderr)
    return 3 if maps.attrs["unreadable"] else 0


if __name__ == "__main__":
    sys.exit(main())
