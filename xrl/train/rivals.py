"""Builds the rival that the setting `eval_against` names."""

from pathlib import Path

from torch import nn

from xrl.train import policy
from xrl.train.catalog import short_name
from xrl.train.nets.base import Net
from xrl.train.nets.stochastic import RandomNet
from xrl.train.policy_options import about_policy
from xrl.train.run import checkpoints
from xrl.train.spec import Rival, RunSpec


def make_rival(spec: RunSpec) -> Rival | None:
    against, policies = spec.config.eval_against, spec.policies
    if against is None:
        return None
    if len(spec.env.info.agents) < 2:
        raise ValueError("eval_against needs a PettingZoo game, with a policy for each agent.")
    stand_ins = dict.fromkeys(policies, against)
    nets: dict[str, Net] = {}
    if against not in policies:
        stand_ins = {name: f"rival of {name}" for name in policies}
        nets = {stand_ins[name]: net for name, net in _nets(spec, against).items()}
    for name, stand_in in stand_ins.items():
        own, net = policies[name], nets.get(stand_in)
        theirs = (net.layout.space, net._actions.space) if net else policies[against][1:3]
        if theirs != (own.obs, own.actions):
            raise ValueError(
                f"eval_against={against!r} has the spaces {theirs}, so it cannot play in place of "
                f"the policy {name!r}, which has {own.obs, own.actions}."
            )
    return Rival(spec, stand_ins, nets)


def _nets(spec: RunSpec, against: str) -> dict[str, Net]:
    """What plays in place of each policy."""
    if against == "random":
        return {
            name: RandomNet(nn.Identity(), own.obs, own.actions, normalize=False)
            for name, own in spec.policies.items()
        }
    if not Path(against).expanduser().exists():
        raise ValueError(
            f"eval_against is 'random', one of the policies {[*spec.policies]}, or a checkpoint "
            f"or run folder, and there is nothing at {against!r}."
        )
    checkpoint, saved = checkpoints.load(against, policy.read)
    nets = {}
    for name, own in spec.policies.items():
        which = name if name in saved["trained"] else policy.choose(None, saved["trained"], ())
        # It may need this run's model and recipe, which a script cannot be asked for by name.
        about = about_policy(checkpoint.about, which)
        algo = own.recipe if about["algo"] == short_name(own.recipe) else None
        model = own.model if about["model"] else None
        nets[name] = policy.policy_from(checkpoint, saved, which, model, algo)._net
    return nets
