import pytest
import torch

import xrl
from tests.actors.remote_classes import Probe


def gather(value):
    values = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value)
    return values


def test_actors_are_ranked_in_the_given_order_and_errors_leave_them_usable(box):
    actors = xrl.spawn(Probe, 3)
    with pytest.raises(ValueError, match="only once"):
        xrl.init_process_group([actors[0], actors[0]])
    with pytest.raises(ValueError, match=r"no backend 'glue'.*gloo"):
        xrl.init_process_group(actors, "glue")
    for order in ([2, 0, 1], [1, 0]):
        members = [actors[index] for index in order]
        xrl.init_process_group(members)
        calls = [actors[index].run.future(gather, index) for index in order]
        assert xrl.get(calls) == [order] * len(order)
        with pytest.raises(RuntimeError, match="destroy_process_group"):
            xrl.init_process_group(members)
        xrl.get(
            [each.run.future(lambda: torch.distributed.destroy_process_group()) for each in members]
        )
