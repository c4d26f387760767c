"""Records an episode as a GIF or an MP4, with its step, action and return on each frame."""

import dataclasses
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from xrl.train.extras import need
from xrl.train.nets.base import Net
from xrl.train.sampling.collector import MAX_EPISODE_STEPS
from xrl.train.sampling.multi_agent import EnvSlot, MultiAgentCollector
from xrl.train.spec import RunSpec
from xrl.train.torch_state import seeded
from xrl.utils._atomic_write import atomic_write

_MOST_GIF_FRAMES, _WIDEST_GIF = 1000, 480  # a GIF's frames are all in memory at once
_NARROWEST, _CAPTION_HEIGHT = 320, 30  # pixels


def record_video(path: Path, spec: RunSpec, nets: dict[str, Net]) -> None:
    config, is_gif = spec.config, path.suffix.lower() == ".gif"
    if spec.eval_env.info.num_envs:
        raise ValueError("A video needs a single env. Name one with --env.")
    kwargs = {**config.env_config, "render_mode": "rgb_array"}
    try:
        maker = spec.eval_env.with_config(dataclasses.replace(config, env_config=kwargs))
    except TypeError as error:
        raise ValueError(f"A video needs an env that takes render_mode: {error}") from error
    limit = config.max_episode_len or MAX_EPISODE_STEPS
    slot = EnvSlot(maker.single(min(limit, _MOST_GIF_FRAMES) if is_gif else limit))
    collector, env = MultiAgentCollector(spec, nets, [], evaluating=True), slot.adapter.env
    with ExitStack() as stack, seeded(0):
        stack.callback(env.close)
        for net in nets.values():
            stack.enter_context(net.acting(explore=False))
        collector.begin(slot, config.seed, 0)
        frames = _frames(collector, slot, _WIDEST_GIF if is_gif else None)
        (_write_gif if is_gif else _write_mp4)(path, frames, env.metadata.get("render_fps", 30))


def _frames(collector: MultiAgentCollector, slot: EnvSlot, widest: int | None) -> Iterator[Any]:
    """Each shows what the policy saw, and the action that it then took."""
    images, drawing = need("PIL.Image"), need("PIL.ImageDraw")
    while slot.waiting:
        if getattr(picture := slot.adapter.env.render(), "ndim", 0) < 2:
            raise ValueError("A video needs an env that renders as 'rgb_array'.")
        image = images.fromarray(picture).convert("RGB")
        caption = f"step {slot.length}   return {slot.episode().reward:.6g}\naction "
        collector.step([slot], explore=False)
        with np.printoptions(precision=2, suppress=True, linewidth=1000):
            caption += str(slot.actions.get(None, slot.actions))
        if widest:
            image.thumbnail((widest, widest))
        # H.264 needs even sides.
        width, height = max(image.width, _NARROWEST), image.height + _CAPTION_HEIGHT
        frame = images.new("RGB", (width + width % 2, height + height % 2))
        frame.paste(image, ((width - image.width) // 2, 0))
        drawing.Draw(frame).text((4, image.height + 2), caption, "white", spacing=2)
        yield frame


def _write_gif(path: Path, frames: Iterator[Any], rate: int) -> None:
    first, *others = frames
    delay = max(1000 // rate, 20)  # browsers slow any shorter one
    with atomic_write(path) as file:
        first.save(file, "GIF", save_all=True, append_images=others, duration=delay, loop=0)


def _write_mp4(path: Path, frames: Iterator[Any], rate: int) -> None:
    ffmpeg, first = need("imageio_ffmpeg", "video"), next(frames)
    with tempfile.TemporaryDirectory() as folder, atomic_write(path) as file:
        draft = Path(folder, "video.mp4")
        with closing(
            ffmpeg.write_frames(draft, first.size, fps=rate, macro_block_size=2)
        ) as writer:
            writer.send(None)
            for frame in chain([first], frames):
                writer.send(frame.tobytes())
        file.write(draft.read_bytes())
