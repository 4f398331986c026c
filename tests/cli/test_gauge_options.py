import dataclasses

import click
from click.testing import CliRunner

from rainmap.cli.options import gauge_form, gauge_form_of
from rainmap.rain.gauges.form import GaugeForm, flag


def command(decorator):
    return click.command("show")(decorator(lambda gauge_form: click.echo(gauge_form)))


def test_every_field_of_the_form_has_an_option():
    flags = [option.opts[0] for option in command(gauge_form).params]
    assert flags == [flag(field.name) for field in dataclasses.fields(GaugeForm)]


def test_only_the_options_given_are_passed_on():
    given = ["--gauge-stamp", "START", "--gauge-no-counter", "--gauge-fill", "0"]
    shown = CliRunner().invoke(command(gauge_form), given).stdout
    assert shown == "{'stamp': 'start', 'counter': False, 'fill': (0.0,)}\n"


def test_a_command_can_take_some_of_the_options():
    assert (
        CliRunner().invoke(command(gauge_form_of("units")), ["--gauge-stamp", "end"]).exit_code == 2
    )
