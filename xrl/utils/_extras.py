"""What the extras of pyproject.toml hold, for the errors that say what to install.

xrl is installed from its folder, so a command with xrl's own name would ask a package index for
somebody else's package. The errors name the missing packages instead.
"""

import shlex

#: Before this release a crafted file could run code in `torch.load(weights_only=True)`.
OLDEST_TORCH = "2.10"

EXTRAS = {"torch": [f"torch>={OLDEST_TORCH}"], "tensorboard": ["tensorboard>=2.16"]}
EXTRAS["train"] = [
    *EXTRAS["torch"],
    *EXTRAS["tensorboard"],
    "gymnasium[classic-control]",
    "matplotlib>=3.7",
    "pillow>=10",
    "ruamel.yaml>=0.18",
]
EXTRAS["atari"] = ["ale-py>=0.10", "opencv-python-headless"]
EXTRAS["minari"] = ["minari[hdf5]>=0.6", "pillow>=10"]
EXTRAS["onnx"] = ["onnx>=1.17", "onnxscript>=0.5"]
EXTRAS["video"] = ["imageio-ffmpeg>=0.5"]
EXTRAS["pettingzoo"] = ["pettingzoo>=1.25", "mpe2>=1.1"]


def install_command(extra: str) -> str:
    """The pip command that installs the packages of that extra."""
    return shlex.join(["pip", "install", *EXTRAS[extra]])
