"""Records an episode as a GIF."""

import dataclasses
from contextlib import ExitStack
from pathlib import Path

from xrl.train.extras import need
from xrl.train.nets.base import Net
from xrl.train.sampling.multi_agent import EnvSlot, MultiAgentCollector
from xrl.train.spec import RunSpec
from xrl.train.torch_state import seeded
from xrl.utils._atomic_write import atomic_write

_MOST_FRAMES, _WIDEST = 1000, 480


def record_video(path: Path, spec: RunSpec, nets: dict[str, Net]) -> None:
    """One episode, or its first 1,000 steps."""
    pillow, config = need("PIL.Image"), spec.config
    if spec.eval_env.info.num_envs:
        raise ValueError("A video needs a single env. Name one with --env.")
    kwargs = {**config.env_config, "render_mode": "rgb_array"}
    try:
        maker = spec.eval_env.with_config(dataclasses.replace(config, env_config=kwargs))
    except TypeError as error:
        raise ValueError(f"A video needs an env that takes render_mode: {error}") from error
    slot = EnvSlot(maker.single(min(config.max_episode_len or _MOST_FRAMES, _MOST_FRAMES)))
    collector, env, frames = MultiAgentCollector(spec, nets, []), slot.adapter.env, []
    with ExitStack() as stack, seeded(0):
        stack.callback(env.close)
        for net in nets.values():
            stack.enter_context(net.acting(explore=False))
        collector.begin(slot, config.seed, 0)
        while slot.waiting:
            if getattr(picture := env.render(), "ndim", 0) < 2:
                raise ValueError("A video needs an env that renders as 'rgb_array'.")
            frames.append(pillow.fromarray(picture))
            frames[-1].thumbnail((_WIDEST, _WIDEST))
            collector.step([slot], explore=False)
    delay = max(1000 // env.metadata.get("render_fps", 30), 20)  # browsers slow any shorter one
    with atomic_write(path) as file:
        frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=delay, loop=0)
