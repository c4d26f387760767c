"""Finds the GPUs that this process may use, measures them, and hands some of them to a child."""

import ctypes
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

#: Where a user or a scheduler names GPUs. AMD's runtime reads all three.
VARIABLES = _CUDA, _HIP, _ROCR = (
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
)
_DEVICES = Path("/dev")


def gpu_ids() -> list[str]:
    """Those that the environment names, else all of NVIDIA's, as a child should be told them."""
    cuda, hip, rocr = map(os.environ.get, VARIABLES)
    if _is_amd():
        if hip:
            return _split(hip)
        # The other two variables count from 0 among the GPUs that this one leaves. Slurm may
        # nevertheless put the same numbers in CUDA's.
        if rocr is not None and cuda in (None, rocr):
            return _numbers(len(_split(rocr)))
    if cuda is not None:
        return _split(cuda)
    found = _ask_nvml()
    return _numbers(len([*_DEVICES.glob("nvidia[0-9]*")])) if found is None else found


def gpu_variables(ids: Sequence[str]) -> dict[str, str]:
    """What a child needs in its environment to see just these GPUs."""
    listed = ",".join(ids)
    # An inherited HIP_VISIBLE_DEVICES would override CUDA's, and an empty one may count as unset.
    return {_CUDA: listed, _HIP: listed or "-1"} if _is_amd() else {_CUDA: listed}


def _is_amd() -> bool:
    """A host with NVIDIA's cards has AMD's device file too, if its processor has graphics."""
    return (_DEVICES / "kfd").exists() and not (_DEVICES / "nvidiactl").exists()


def _split(text: str) -> list[str]:
    ids = (gpu.strip() for gpu in text.split(","))
    # CUDA stops at the first entry that is no GPU.
    return [*takewhile(lambda gpu: gpu not in ("", "-1", "NoDevFiles"), ids)]


def _numbers(count: int) -> list[str]:
    return [*map(str, range(count))]


def _start_nvml() -> Any:
    """None if NVIDIA's management library is absent, or does not work."""
    try:
        ctypes.CDLL("libnvidia-ml.so.1")  # first, since importing pynvml is slow
        import pynvml  # type: ignore[import-untyped]
    except (OSError, ImportError):
        return None
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        return pynvml
    return None


def _ask_nvml() -> list[str] | None:
    if nvml := _start_nvml():
        with suppress(nvml.NVMLError):
            try:
                return _list_gpus(nvml)
            finally:
                nvml.nvmlShutdown()
    return None


class Reading(NamedTuple):
    """None is for what the GPU does not tell: a MIG instance has no `percent`, for one."""

    id: str
    name: str | None
    percent: int | None
    used_memory: int | None
    total_memory: int | None


def readings(ids: Sequence[str]) -> Iterator[list[Reading]]:
    """A new measurement of these GPUs each time, for ever. None at all without NVML."""
    if (nvml := _start_nvml()) is None:
        return

    def ask(function: Callable[..., Any], *args: Any) -> Any:
        with suppress(nvml.NVMLError):
            return function(*args)
        return None

    def read(gpu: str, device: Any) -> Reading:
        percent = getattr(ask(nvml.nvmlDeviceGetUtilizationRates, device), "gpu", None)
        memory = ask(nvml.nvmlDeviceGetMemoryInfo, device)
        sizes = (memory.used, memory.total) if memory else (None, None)
        return Reading(gpu, ask(nvml.nvmlDeviceGetName, device), percent, *sizes)

    # Found once, because the cards' numbers would shift if one failed.
    devices = {gpu: device for gpu in ids if (device := ask(_find, nvml, gpu)) is not None}
    while devices:
        yield [read(gpu, device) for gpu, device in devices.items()]


def _find(nvml: Any, gpu: str) -> Any:
    """By number, or as CUDA allows, by the start of its UUID."""
    cards = _cards(nvml)
    if gpu.isdecimal():
        return cards[int(gpu)] if int(gpu) < len(cards) else None
    devices = [*cards, *(device for card in cards for device in _gpus_of(nvml, card))]
    return next((each for each in devices if nvml.nvmlDeviceGetUUID(each).startswith(gpu)), None)


def _cards(nvml: Any) -> list[Any]:
    cards = []
    for index in range(nvml.nvmlDeviceGetCount()):
        with suppress(nvml.NVMLError):  # the count includes cards that a cgroup denies us
            cards.append(nvml.nvmlDeviceGetHandleByIndex(index))
    return cards


def _list_gpus(nvml: Any) -> list[str]:
    cards = _cards(nvml)
    if not any(_has_mig_on(nvml, card) for card in cards):
        return _numbers(len(cards))
    # A MIG instance has no number, and beside one CUDA gives none to a whole card either.
    return [nvml.nvmlDeviceGetUUID(gpu) for card in cards for gpu in _gpus_of(nvml, card)]


def _has_mig_on(nvml: Any, card: Any) -> bool:
    try:
        current, _pending = nvml.nvmlDeviceGetMigMode(card)
    except nvml.NVMLError:  # most cards, and old drivers, do not know of MIG
        return False
    return bool(current == nvml.NVML_DEVICE_MIG_ENABLE)


def _gpus_of(nvml: Any, card: Any) -> list[Any]:
    """The card itself, or else its MIG instances."""
    if not _has_mig_on(nvml, card):
        return [card]
    instances = []
    for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(card)):
        with suppress(nvml.NVMLError):  # no instance has this index
            instances.append(nvml.nvmlDeviceGetMigDeviceHandleByIndex(card, index))
    return instances
