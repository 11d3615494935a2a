"""What the strategies declare agrees with the settings."""

import pytest

import joinshuffle as js
from joinshuffle.settings import SETTINGS
from joinshuffle.strategies import REQUESTABLE, STRATEGIES


def test_the_setting_takes_exactly_the_strategies_that_hints_take():
    parse = SETTINGS["planner.join_strategy"].parse
    assert tuple(map(parse, REQUESTABLE)) == REQUESTABLE
    for name in STRATEGIES.keys() - REQUESTABLE:
        with pytest.raises((ValueError, js.Error), match="broadcast"):
            parse(name)
