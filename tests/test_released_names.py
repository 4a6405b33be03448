"""Every name, method and argument that has been released is still there."""

import json
from pathlib import Path

from tests.released_names import public_names


def test_nothing_released_is_lost():
    released = json.loads(Path(__file__).with_name("released_names.json").read_text("utf-8"))
    today = public_names()
    assert [name for name in released if name not in today] == []
    for name, arguments in released.items():
        by_position = [argument for argument in arguments if not argument.startswith("*")]
        assert today[name][: len(by_position)] == by_position, name
        assert {each.lstrip("*") for each in arguments} <= {
            each.lstrip("*") for each in today[name]
        }, name
