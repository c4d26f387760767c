"""Brings what earlier releases saved to the present format, as it is read."""

from collections.abc import Mapping
from typing import Any


def settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """A run from before presets has the values under which it goes on as it was."""
    if "preset" in config:
        return dict(config)
    return {
        **config,
        **dict.fromkeys(("episodic_life", "fire_on_reset", "info_mask"), False),
        "preset": "plain",
        "model_config": {**config["model_config"], "images": "auto", "version": 1},
    }


def learner_state(state: Mapping[str, Any], version: int) -> Mapping[str, Any]:
    """One policy's entry of `learners.pt`.

    Version 1 held an `xrl.Algorithm`'s state. Its "model" repeated what `policies.pt` has.
    """
    if version > 1:
        return state
    parts = {
        "target" if name == "target_model" else name: part
        for name, part in state["parts"].items()
        if name != "model"
    }
    return {**state, "parts": parts}
