"""The arithmetic of the learning rules, as functions of tensors.

`xrl.algorithms` and the trainer's recipes both use these. None of them reads a tensor's values in
Python, so each can be part of a compiled update.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

__all__ = [
    "advantage_weighted_loss",
    "bellman_loss",
    "categorical_loss",
    "clipped_surrogate_loss",
    "conservative_loss",
    "expectile_loss",
    "gumbel_softmax",
    "margin_loss",
    "mean_values",
    "normalized",
    "penalized_actor_loss",
    "policy_gradient_loss",
    "project_distribution",
    "proposed_actions",
    "qmix_errors",
    "smoothed_action",
    "squashed_log_prob",
    "squashed_sample",
    "unrolled_values",
    "value_loss",
    "vtrace",
]


def policy_gradient_loss(log_probs: Tensor, advantages: Tensor) -> Tensor:
    """For each sample, the loss whose gradient is minus the policy gradient."""
    return -log_probs * advantages.detach()


def value_loss(values: Tensor, targets: Tensor) -> Tensor:
    """Half the squared error of each sample."""
    return 0.5 * (values - targets.detach()).square()


def clipped_surrogate_loss(log_ratios: Tensor, advantages: Tensor, clip: float | Tensor) -> Tensor:
    """Minus PPO's L^CLIP, for each sample."""
    ratios = log_ratios.exp()
    clipped = ratios.clamp(1 - clip, 1 + clip)  # type: ignore[arg-type]  # both are of one type
    return -torch.minimum(ratios * advantages, clipped * advantages)


def normalized(advantages: Tensor) -> Tensor:
    """With a mean of 0 and a deviation of 1. A single sample has no deviation, and is kept."""
    if advantages.numel() < 2:
        return advantages
    return (advantages - advantages.mean()) / (advantages.std() + 1e-8)


@torch.no_grad()
def vtrace(
    log_ratios: Tensor,
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    discounts: Tensor,
    continues: Tensor,
    clip_rho: float = 1.0,
    clip_c: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """The targets v_s, and the advantages r + gamma * v_{s+1} - V, not yet weighted by rho.

    Time comes first. `discounts` is 0 at a terminal state. `continues` is 0 wherever an episode
    ends, so a time limit cuts the trace and still bootstraps.
    """
    ratios = log_ratios.exp()
    deltas = rewards + discounts * next_values - values
    weighted, cs = ratios.clamp(max=clip_rho) * deltas, ratios.clamp(max=clip_c)
    decays, carried = discounts * continues, []
    correction = torch.zeros_like(values[0])  # v_{s+1} - V(x_{s+1})
    for t in reversed(range(len(values))):
        carried.append(decays[t] * correction)
        correction = weighted[t] + cs[t] * carried[-1]
    from_later = torch.stack(carried[::-1])
    return values + (weighted + cs * from_later), deltas + from_later


def bellman_loss(reward: Tensor, discount: Tensor, next_value: Tensor, *critics: Tensor) -> Tensor:
    """The critics' mean squared errors from `reward + discount * next_value`, added up."""
    target = reward + discount * next_value.detach().reshape(reward.shape)
    return torch.stack([(q.reshape(target.shape) - target).square().mean() for q in critics]).sum()


def smoothed_action(action: Tensor, noise: float, noise_clip: float) -> Tensor:
    """TD3's target action: with clipped Gaussian noise, and within [-1, 1]."""
    return (action + (torch.randn_like(action) * noise).clamp(-noise_clip, noise_clip)).clamp(-1, 1)


def squashed_sample(mean: Tensor, log_std: Tensor) -> tuple[Tensor, Tensor]:
    """The tanh of a Gaussian draw, and its log-probability [B]. Gradients flow through both."""
    noise = torch.randn_like(mean)
    raw = mean + log_std.exp() * noise
    log_prob = _tanh_log_density(raw, noise, log_std)
    return raw.tanh(), log_prob


def squashed_log_prob(mean: Tensor, log_std: Tensor, action: Tensor) -> Tensor:
    """The log-probability [B] with which `squashed_sample` gives an action. It is finite at ±1."""
    raw = action.clamp(-1 + 1e-6, 1 - 1e-6).atanh()
    return _tanh_log_density(raw, (raw - mean) / log_std.exp(), log_std)


def advantage_weighted_loss(
    log_probs: Tensor, advantages: Tensor, beta: float, largest_weight: float = 100.0
) -> Tensor:
    """For each sample, minus its log-probability, weighted by `exp(beta * advantage)`."""
    return -log_probs * (beta * advantages.detach()).exp().clamp(max=largest_weight)


def expectile_loss(errors: Tensor, expectile: float) -> Tensor:
    """Each squared error, weighted by `expectile` if it is positive, and else by 1 minus that."""
    return torch.where(errors > 0, expectile, 1 - expectile) * errors.square()


def proposed_actions(count: int, *policies: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """Actions [K, B, D] in [-1, 1] for `conservative_loss`, and their log-densities [K, B].

    `count` are uniform, and as many come from each squashed policy, which is (mean, log_std).
    """
    uniform = torch.rand_like(policies[0][0].expand(count, -1, -1)) * 2 - 1
    drawn = [(uniform, torch.full_like(uniform[..., 0], -uniform.shape[2] * math.log(2)))]
    drawn += [squashed_sample(mean.expand_as(uniform), log_std) for mean, log_std in policies]
    actions, log_densities = zip(*drawn, strict=True)
    return torch.cat(actions), torch.cat(log_densities)


def conservative_loss(q: Tensor, sampled_q: Tensor, log_densities: Tensor) -> Tensor:
    """CQL's term: the mean of `log(sum(exp(Q) / density))` over sampled actions, minus `q`'s.

    `q` has the values of the data's actions. `sampled_q` has one for each of `log_densities`.
    """
    return (sampled_q.reshape(log_densities.shape) - log_densities).logsumexp(0).mean() - q.mean()


def margin_loss(q: Tensor, action: Tensor, margin: float) -> Tensor:
    """For each row of `q`, by how much the value of `action` fails to lead the rest by `margin`."""
    margins = torch.full_like(q, margin).scatter(1, action[:, None], 0.0)
    return (q + margins).amax(1) - q.gather(1, action[:, None]).squeeze(1)


def mean_values(logits: Tensor, v_min: float, v_max: float) -> Tensor:
    """The mean of each action's distribution, from logits [B, actions, atoms]."""
    if logits.dim() != 3 or logits.shape[2] < 2:
        raise ValueError(
            f"Rainbow's model must give logits [B, actions, atoms], not {list(logits.shape)}."
        )
    return logits.softmax(2) @ _atoms(logits, v_min, v_max)


def project_distribution(
    probs: Tensor, reward: Tensor, discount: Tensor, v_min: float, v_max: float
) -> Tensor:
    """The distribution of `reward + discount * z`, put back on the atoms z: [B, atoms]."""
    last = probs.shape[1] - 1
    moved = reward[:, None] + discount[:, None] * _atoms(probs, v_min, v_max)
    position = ((moved - v_min) * last / (v_max - v_min)).clamp(0, last)
    # Floor and ceiling coincide on an atom, which would lose its mass; `below + 1` never does.
    below = position.long().clamp(0, last - 1)
    weight_above = position - below
    projected = torch.zeros_like(probs).scatter_add_(1, below, probs * (1 - weight_above))
    return projected.scatter_add_(1, below + 1, probs * weight_above)


def categorical_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Each sample's KL divergence from the target distribution: Rainbow's loss and priority."""
    return (torch.xlogy(target, target) - target * logits.log_softmax(1)).sum(1)


def unrolled_values(agent_model: Any, obs: Tensor) -> Tensor:
    """Action values [B, T, agents, actions] from QMIX's recurrent model, for obs [B, T, agents]."""
    episodes, _, agents = obs.shape[:3]
    first = torch.as_tensor(agent_model.init_hidden()).to(next(agent_model.parameters()))
    hidden, values = first.reshape(1, -1).repeat(episodes * agents, 1), []
    for step in obs.unbind(1):
        q, hidden = agent_model(step.flatten(0, 1), hidden)
        values.append(q.reshape(episodes, agents, -1))
    return torch.stack(values, 1)


def qmix_errors(
    q: Tensor,
    target_q: Tensor,
    mixer: Callable[[Tensor, Tensor], Tensor],
    target_mixer: Callable[[Tensor, Tensor], Tensor],
    *,
    state: Tensor,
    allowed: Tensor,
    action: Tensor,
    reward: Tensor,
    discount: Tensor,
    double: bool,
) -> Tensor:
    """The team's TD error [B, T] at each step of some episodes.

    `q`, `target_q` and `allowed` are [B, T + 1, agents, actions], and `state` has T + 1 rows too.
    `action` is [B, T, agents]. `reward` and `discount`, 0 at a terminal state, are [B, T].
    """
    chosen = q[:, :-1].gather(3, action.unsqueeze(3)).squeeze(3)
    team_q = mixer(chosen, state[:, :-1].contiguous()).reshape(reward.shape)
    with torch.no_grad():
        best = (q if double else target_q).masked_fill(~allowed, -torch.inf).argmax(3, keepdim=True)
        next_q = target_q.gather(3, best)[:, 1:].squeeze(3)
        next_team_q = target_mixer(next_q, state[:, 1:].contiguous()).reshape(reward.shape)
    return team_q - (reward + discount * next_team_q.masked_fill(discount == 0, 0))


def _tanh_log_density(raw: Tensor, noise: Tensor, log_std: Tensor) -> Tensor:
    gaussian = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
    # log(1 - tanh(raw)**2), in a form that stays finite where tanh rounds to 1.
    squash = 2 * (math.log(2) - raw - nn.functional.softplus(-2 * raw))
    return (gaussian - squash).sum(-1)


def gumbel_softmax(logits: Tensor, hard: bool = False) -> Tensor:
    """A draw of one option, as weights with a gradient. With `hard`, its value is one-hot."""
    uniform = torch.rand_like(logits).clamp(min=1e-20)
    soft = (logits - (-uniform.log()).log()).softmax(-1)
    if not hard:
        return soft
    options = torch.arange(logits.shape[-1], device=logits.device)
    return (soft.argmax(-1, keepdim=True) == options) + (soft - soft.detach())


def penalized_actor_loss(q: Tensor, outputs: Tensor, penalty: float) -> Tensor:
    """MADDPG's: minus the mean value, plus `penalty` times the actor's mean squared output."""
    return penalty * outputs.square().mean() - q.mean()


def _atoms(like: Tensor, v_min: float, v_max: float) -> Tensor:
    return torch.linspace(v_min, v_max, like.shape[-1], dtype=like.dtype, device=like.device)
