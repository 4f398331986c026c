import datetime as dt
from dataclasses import fields

import pytest

from rainmap.core.errors import UsageError
from rainmap.core.text import command_line_wording
from rainmap.products.season.rule import RULES, MonthDay, Rule, choose_rule


@pytest.mark.parametrize("text", ["03-05", "3-5", "5 March", "5-mar", "Mar 5", " march 05 "])
def test_spellings_of_a_date(text):
    assert MonthDay.parse(text) == (3, 5)


def test_the_end_of_february_in_any_year():
    end = MonthDay.parse("02-29")
    assert (end.in_year(2020), end.in_year(2021)) == (dt.date(2020, 2, 29), dt.date(2021, 2, 28))


@pytest.mark.parametrize("name", RULES)
def test_recorded_settings_give_the_rule_back(name):
    assert choose_rule(name, RULES[name].settings()) == RULES[name]


def test_every_setting_is_an_option(rainmap):
    help = rainmap("season", "--help").stdout
    flags = ["--" + setting.name.replace("_", "-") for setting in fields(Rule)]
    assert [flag for flag in flags if f"  {flag} " not in help] == []


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"onset_start": "15-03"}, "--onset-start: write the month first"),
        ({"onset_start": "01/05"}, "write the month first"),
        ({"onset_end": "31 June"}, "--onset-end"),
        ({"onset_mm": "nan"}, "--onset-mm: give a depth"),
        ({"check_days": 2.5}, "whole number of days"),
        ({"check_days": 10**9}, "from 1 to 120"),
        ({"check_days": 2}, "at least --onset-days"),
        ({"onset_date": "middle"}, "wettest, first, last"),
        ({"onset_mm": 2}, "could add up to a wet spell"),
        ({"onset": 20}, "not a season setting"),
        ({"cessation_dry_days": 10}, "no effect. Add --cessation dry-spell"),
        ({"onset_start": "08-15"}, "not one season within a year"),
        ({"onset_start": "10-15", "onset_end": "01-31"}, "not one season within a year"),
        ({"season_start": "01-01", "season_end": "02-01"}, "would miss the season"),
        (
            {
                "onset_start": "10-01",
                "onset_end": "01-31",
                "cessation_start": "03-01",
                "cessation_end": "05-31",
            },
            "empty on 1 January, in mid-season",
        ),
    ],
)
def test_settings_that_make_no_sense_are_refused(changes, message):
    with command_line_wording(), pytest.raises(UsageError, match=message):
        choose_rule("agrhymet", changes)
