import os
import weakref

import pytest

from xrl._forks import AtFork


class Item:
    __hash__ = None  # as in a user's subclass that defines `__eq__`

    def __init__(self):
        self.events = []


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_each_living_item_is_reached_on_its_side_of_the_fork_even_while_others_are_added():
    added = []

    def before(item):
        item.events.append("before")
        added.append(at_fork.add(Item()))

    at_fork = AtFork(before=before, in_child=lambda item: item.events.append("child"))
    items = [at_fork.add(Item()), at_fork.add(Item())]
    dropped = weakref.ref(at_fork.add(Item()))
    assert dropped() is None
    if not (child := os.fork()):
        os._exit([item.events for item in items] != [["before", "child"]] * 2)
    added.clear()
    assert os.waitpid(child, 0)[1] == 0
    assert [item.events for item in items] == [["before"]] * 2
