"""Control messages that parse, and make no sense, neither stop nor corrupt the master."""

import random
import typing

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import inspect

from tests.guards.test_parsers import damage, edits
from tests.unit.simulation.invariants import check_consistency
from xrl.remote.master.state import Bounced, Master
from xrl.remote.protocol import master_messages as m

_TO_MASTER, _FROM_MASTER = map(msgspec.msgpack.Decoder, (m.ToMaster, m.FromMaster))
_KINDS = [inspect.type_info(kind) for kind in typing.get_args(m.ToMaster)]
#: Few, so that peers, actors, hosts, GPUs and jobs are forever mistaken for each other.
_WORDS = ["a", "a", "b", "b", "a.0", ""]
_PEERS = _WORDS[:-1]  # ZeroMQ gives a peer an id if it has none


def random_value(kind, rng):
    """Any value of a message's type. Hypothesis draws only the seed, which is far quicker."""
    match kind:
        case inspect.StructType():
            return kind.cls(*(random_value(field.type, rng) for field in kind.fields))
        case inspect.UnionType():
            return random_value(rng.choice(kind.types), rng)
        case inspect.ListType():
            return [random_value(kind.item_type, rng) for _ in range(rng.randrange(3))]
        case inspect.VarTupleType():
            return tuple(random_value(kind.item_type, rng) for _ in range(rng.choice([0, 0, 1, 2])))
        case inspect.TupleType():
            return tuple(random_value(item, rng) for item in kind.item_types)
        case inspect.DictType():
            return (
                {rng.choice(_WORDS): random_value(kind.value_type, rng)} if rng.randrange(2) else {}
            )
        case inspect.IntType():
            extremes = [kind.le or 2**64 - 1, -(2**63) if kind.ge is None else kind.ge]
            return rng.choice([0, 0, 0, 1, 1, 1000, 2000, *extremes])
        case inspect.FloatType():
            return rng.choice([0.0, 1.0, float("inf")])
        case inspect.StrType():
            return rng.choice(_WORDS)
        case inspect.EnumType():
            return rng.choice(list(kind.cls))
        case inspect.BoolType():
            return rng.random() < 0.3
        case inspect.BytesType():
            return b"\x80"
        case inspect.NoneType():
            return None
    raise NotImplementedError(kind)


def check(master, commands):
    for _, message in commands:
        _FROM_MASTER.decode(msgspec.msgpack.encode(message))  # or it would end an innocent peer
    check_consistency(master)


def play(seed):
    rng, now = random.Random(seed), 0.0
    master = Master(now, 10.0)
    for _ in range(80):
        event = random_value(rng.choice(_KINDS), rng) if rng.randrange(10) else Bounced()
        check(master, master.handle(rng.choice(_PEERS), event, now))
        if not rng.randrange(4):
            now += rng.choice([0.5, 2, 2, 20])
            check(master, master.tick(now))


@settings(max_examples=150)
@given(st.integers(0, 2**32))
def test_master_survives_any_sequence_of_well_typed_messages(seed):
    play(seed)


@settings(max_examples=300)
@given(st.sampled_from(_KINDS), st.integers(0, 2**32), edits)
def test_damaged_control_message_is_refused_or_is_handled(kind, seed, edit):
    data = damage(msgspec.msgpack.encode(random_value(kind, random.Random(seed))), edit)
    try:
        event = _TO_MASTER.decode(data)
    except (ValueError, msgspec.DecodeError):
        return
    master = Master(0.0, 10.0)
    check(master, master.handle("a", event, 0.0))
