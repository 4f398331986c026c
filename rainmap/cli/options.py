"""Arguments and options that mean the same in every command."""

import functools
from collections.abc import Callable
from typing import Any

import click

from rainmap.rain.gauges.form import CHOICES, flag

Decorator = Callable[[Any], Any]


def combined(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def output(metavar: str, help: str) -> Decorator:
    return click.option("-o", "--output", required=True, metavar=metavar, help=help)


imagery = click.argument("imagery", nargs=-1, required=True)

where = click.option(
    "--where",
    multiple=True,
    metavar="FIELD=VALUE",
    help="Use only these features of a vector file. May be repeated.",
)
region = combined(
    click.option(
        "--region",
        required=True,
        metavar="R",
        help="A name (north-ghana, ghana, west-africa), west,south,east,north, or a vector file.",
    ),
    where,
)
period = combined(
    click.option(
        "--start", metavar="T", help="First time, in UTC: 2016-08-02 or 2016-08-02T21:00."
    ),
    click.option("--end", metavar="T", help="Time to stop before. A bare date includes that day."),
)
device = click.option(
    "--device",
    default="auto",
    show_default=True,
    metavar="D",
    help="auto, cpu, cuda, cuda:N or mps.",
)
seed = click.option(
    "--seed",
    type=click.IntRange(0, 2**31),
    default=0,
    show_default=True,
    metavar="N",
    help="Fixes every random choice.",
)


def hours_after_midnight(text: str) -> float:
    from rainmap.core.windows import HOUR, check_day_start  # imports pandas

    return check_day_start(text) / HOUR


day_start = click.option(
    "--day-start",
    type=hours_after_midnight,
    metavar="TIME",
    help="When a day begins, in UTC: 6, or 08:30.  [default: 0, or when the data's own days do]",
)
map_format = click.option(
    "--format",
    type=click.Choice(["geotiff", "netcdf"], case_sensitive=False),
    help="Write only this format.  [default: both]",
)
overwrite = click.option("--overwrite", is_flag=True, help="Replace earlier output.")


margin = click.option(
    "--margin-km",
    type=float,
    metavar="N",
    help="How far around the region to keep.  [default: the cube's, or 200]",
)
contents = combined(
    click.option(
        "--channels",
        metavar="C",
        help="Thermal channels to keep, such as IR_108,IR_120, or all.  "
        "[default: the cube's, or IR_108,WV_062,WV_073]",
    ),
    margin,
)


stations = click.option(
    "--stations", metavar="FILE", help="Table of station,lat,lon, if the gauge files lack them."
)
flags = click.option(
    "--flags",
    metavar="FILE",
    help="A flags.csv of `rainmap check` with your own `keep` column and rows, to overrule the "
    "checks of the gauges. `none` checks nothing.",
)
gauge_files = combined(
    click.option(
        "--gauges",
        multiple=True,
        metavar="PATH",
        help="Rain gauge file, folder or glob: CSV, XLSX or TAHMO JSON. May be repeated.",
    ),
    stations,
)

_FORM: dict[str, dict[str, Any]] = {
    "column": {"multiple": True, "metavar": "NAME", "help": "The column that holds the rain."},
    "time_column": {"metavar": "NAME", "help": "The column that holds the time."},
    "station_column": {"metavar": "NAME", "help": "The column that names the station."},
    "units": {"help": "Units, where the heading states none."},
    "zone": {
        "metavar": "ZONE",
        "help": "Zone of stamps that state none: UTC, +01:00, Africa/Lagos.",
    },
    "date_order": {"help": "How to read a date such as 01/02/03."},
    "stamp": {"help": "Whether a stamp starts or ends its interval."},
    "counter": {"default": None, "help": "Whether the values are a running total."},
    "reading_hour": {
        "metavar": "HOUR",
        "help": "When daily gauges are read: in UTC, or in --gauge-zone if that is given.",
    },
    "dated": {"help": "Whether a daily total has the date on which its 24 hours start or end."},
    "good_flag": {
        "multiple": True,
        "metavar": "FLAG",
        "help": "A quality flag that marks good readings ('blank' for none). May be repeated.",
    },
    "fill": {
        "multiple": True,
        "type": float,
        "metavar": "N",
        "help": "A number that means missing, besides negatives and 999. May be repeated.",
    },
    "sensor": {
        "multiple": True,
        "metavar": "ID",
        "help": "The sensor to use at a station that has several. May be repeated.",
    },
}


def gauge_form_of(*names: str) -> Decorator:
    """Add these `--gauge-...` options, and pass those given as one dict named `gauge_form`."""

    def add(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def gather(*arguments: Any, **options: Any) -> Any:
            form = {name: options.pop(f"gauge_{name}") for name in names}
            given = {name: value for name, value in form.items() if value not in (None, ())}
            return command(*arguments, gauge_form=given, **options)

        return combined(*map(_option, names))(gather)

    return add


gauge_form = gauge_form_of(*_FORM)


def _option(name: str) -> Decorator:
    settings = dict(_FORM[name])
    if name in CHOICES:
        settings["type"] = click.Choice(CHOICES[name], case_sensitive=False)
    negation = "/--gauge-no-counter" if name == "counter" else ""
    return click.option(flag(name) + negation, **settings)
