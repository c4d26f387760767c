"""A flow is one way to spread training over actors. A recipe names its own."""

from xrl.train.flows.asynchronous import Asynchronous
from xrl.train.flows.base import Flow
from xrl.train.flows.evolution import Evolution
from xrl.train.flows.gradients import ParameterServer
from xrl.train.flows.offline import OfflineFlow, Pretraining
from xrl.train.flows.shards import Sharded
from xrl.train.flows.synchronous import Synchronous

FLOWS: dict[str, type[Flow]] = {
    "synchronous": Synchronous,
    "asynchronous": Asynchronous,
    "gradients": ParameterServer,
    "shards": Sharded,
    "evolution": Evolution,
    "offline": OfflineFlow,
    "pretraining": Pretraining,
}
