"""From gauge spreadsheets to a season whose maps have been checked against those gauges.

    python verified_season.py seviri/ gauges/ north-ghana 2021 --gauge-stamp end --gauge-zone UTC

For an onset, the imagery and the gauges must both cover March to July.
"""

import argparse
import sys
from pathlib import Path

from rainmap import api
from rainmap.core.errors import RainmapError
from rainmap.core.progress import show_progress


def run(given: argparse.Namespace) -> list[str]:
    """Do the job, and give the files that could not be read."""
    folder, overwrite = given.output, given.overwrite
    model, maps = folder / "model.safetensors", folder / "maps"
    form = {"stamp": given.gauge_stamp, "zone": given.gauge_zone}
    gauges = {"gauges": given.gauges, "stations": given.stations, "gauge_form": form}

    # 1. Fine-tune the bundled model. Dates are given only where held-out gauges bear it out.
    recipe = {"from_model": "west-africa-v1", "config": given.config}
    trained = api.train(given.imagery, model, overwrite=overwrite, **recipe, **gauges)
    print(trained.verdict)

    # 2. Map the whole record.
    mapped = api.predict(given.imagery, given.region, maps, model=model, overwrite=overwrite)

    # 3. Score the maps on the days that training never saw. That needs a record of 30 days.
    scores = api.verify(maps, folder / "report", split="test", overwrite=overwrite, **gauges)
    print(*scores.attrs["verdict"], *scores.attrs["cautions"], sep="\n")

    # 4. Date the season on the maps, and by the same rule at the gauges, to compare the two.
    on_maps = api.season(maps, folder / "season", overwrite=overwrite)
    at_gauges = api.season(given.gauges, folder / "gauges", gauge_form=form, overwrite=overwrite)
    print(on_maps.attrs["summary"], at_gauges.attrs["summary"], sep="\n")

    print("Open:", folder / "report/report.html", folder / "season/season.html")
    results = (mapped, scores, on_maps, at_gauges)
    return [*trained.unreadable, *(file for one in results for file in one.attrs["unreadable"])]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("imagery", help="a file, folder, glob or cube")
    parser.add_argument("gauges", help="a workbook or CSV file, or a folder of them")
    parser.add_argument("region", help="a name, a vector file, or west,south,east,north after --")
    parser.add_argument("output", type=Path, help="the folder for everything")
    parser.add_argument("--stations", help="a table of station,lat,lon, if the gauges have none")
    parser.add_argument("--gauge-stamp", help="whether a time is the start or end of a reading")
    parser.add_argument("--gauge-zone", help="their time zone, such as UTC or Africa/Lagos")
    parser.add_argument("--config", help="training settings, as in docs/training.md")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier run")
    try:
        with show_progress():
            unreadable = run(parser.parse_args())
    except RainmapError as error:
        sys.exit(str(error))
    for problem in sorted(set(unreadable)):
        print(problem, file=sys.stderr)
    return 3 if unreadable else 0


if __name__ == "__main__":
    sys.exit(main())
