"""A net as an ONNX or torch.export file, with its normalisation and action scaling inside."""

import copy
import io
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from xrl.env.spaces import leaves
from xrl.train.extras import need
from xrl.train.nets.base import Net
from xrl.train.nets.layout import ObsLayout
from xrl.train.nets.spaces import option_counts
from xrl.utils._atomic_write import atomic_write


class _FloatLayout(ObsLayout):
    """Its rows hold images as floats too, since ONNX cannot read one type's bytes as another's."""

    def float_part(self, rows: Tensor) -> Tensor:
        return rows[:, : self.floats]

    def byte_part(self, rows: Tensor) -> Tensor:
        return rows[:, self.floats :].to(torch.uint8)


class _Acting(nn.Module):
    """Takes a batch for each leaf of the observation space, and a recurrent net's state."""

    def __init__(self, net: Net) -> None:
        super().__init__()
        self.net = copy.deepcopy(net).cpu().eval().requires_grad_(False)
        self.net.layout = _FloatLayout(net.layout.space)
        self.leaves = dict(leaves(net.layout.space))

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        net, given = self.net, dict(zip(self.leaves, inputs, strict=False))
        parts = sorted(net.layout.parts.items(), key=lambda item: item[1].is_bytes)
        rows = torch.cat([_flattened(part.space, given[path]) for path, part in parts], 1)
        choice = net.choose(rows, inputs[-1], False)
        action = self._scaled(choice.action)
        return action if choice.state is None else (action, choice.state)

    def _scaled(self, action: Tensor) -> Tensor:
        """As `ActionLayout.scaled`."""
        layout, space = self.net._actions, self.net._actions.flat
        action = action.reshape(-1, *space.shape)
        if not layout.is_box:
            return action + torch.tensor(space.start)
        low, high, centre, reach = (
            torch.tensor(x, dtype=torch.float32)
            for x in (space.low, space.high, layout.centre, layout.reach)
        )
        action = torch.maximum(torch.minimum(centre + action * reach, high), low)
        action = action.round() if layout.rounds else action
        return action if space.dtype.kind == "f" else action.long()


def export_net(net: Net, path: Path) -> None:
    kind = path.suffix.lower()
    if kind not in (".onnx", ".pt2"):
        raise ValueError(f"A policy is exported as .onnx or .pt2, and {path.name} is neither.")
    if not isinstance(net._actions.space, spaces.Box) and net._actions.is_box:
        raise ValueError(f"Actions in {net._actions.space} cannot be exported as one array.")
    module = _Acting(net)
    inputs = {
        ".".join(map(str, ("obs", *at))): _example(leaf) for at, leaf in module.leaves.items()
    }
    inputs |= {"state": torch.zeros(2, net.state_size)} if net.state_size else {}
    batch = torch.export.Dim("batch")
    try:
        shapes = (tuple({0: batch} for _ in inputs),)
        program = torch.export.export(module, tuple(inputs.values()), dynamic_shapes=shapes)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise ValueError(
            f"torch.export cannot trace the model {type(net.model).__name__} ({cause:.200}). "
            "Replace branches on a tensor's values by torch.where, and keep it out of numpy."
        ) from error
    if kind == ".onnx":
        data = _as_onnx(program, [*inputs], ["action", *["next_state"] * bool(net.state_size)])
    else:
        torch.export.save(program, buffer := io.BytesIO())
        data = buffer.getvalue()
    with atomic_write(path) as file:
        file.write(data)


def _as_onnx(program: Any, inputs: list[str], outputs: list[str]) -> bytes:
    need("onnxscript", "onnx")
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)  # it lists each operator of torchvision that it cannot find
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)  # about torch's own insides
            done = torch.onnx.export(
                program, input_names=inputs, output_names=outputs, verbose=False
            )
    finally:
        logger.setLevel(level)
    assert done is not None
    return bytes(done.model_proto.SerializeToString())


def _example(space: Any) -> Tensor:
    """Discrete values are int64, and a Box has its own type."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return torch.tensor(np.stack([space.start] * 2)).long()
    return torch.from_numpy(np.ones((2, *space.shape), space.dtype))


def _flattened(space: Any, values: Tensor) -> Tensor:
    """As `ObsLayout.pack_batch` has it."""
    values = values.reshape(values.shape[0], -1)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = option_counts(space)
        columns = np.repeat(np.arange(len(sizes)), sizes)
        options = np.concatenate([*map(np.arange, sizes)]) + np.ravel(space.start)[columns]
        values = values[:, torch.tensor(columns)] == torch.tensor(options)
    return values.float()
