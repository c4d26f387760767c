"""xrl and Ray behind the same few verbs, so that each workload is written once."""

from collections.abc import Callable
from functools import partial
from typing import Any


class Xrl:
    def __init__(self) -> None:
        import xrl

        xrl.connect()
        self._xrl = xrl
        self.get: Callable[..., Any] = xrl.get
        self.put: Callable[..., Any] = xrl.put

    def spawn(self, cls: type, count: int, **options: Any) -> list[Any]:
        return self._xrl.spawn(self._xrl.remote_class(cls, **options), count)

    def method(self, actor: Any, name: str) -> Any:
        return getattr(actor, name).future

    def blocking(self, actor: Any, name: str) -> Callable[[Any], Any]:
        return getattr(actor, name)


class Ray:
    def __init__(self, **settings: Any) -> None:
        import ray

        ray.init(include_dashboard=False, log_to_driver=False, **settings)
        self._ray = ray
        self.get: Callable[..., Any] = ray.get
        self.put: Callable[..., Any] = ray.put

    def spawn(self, cls: type, count: int, **options: Any) -> list[Any]:
        remote: Any = self._ray.remote(num_cpus=0, **options)(cls)
        return [remote.remote() for _ in range(count)]

    def method(self, actor: Any, name: str) -> Any:
        return getattr(actor, name).remote

    def blocking(self, actor: Any, name: str) -> Callable[[Any], Any]:
        method = self.method(actor, name)
        return lambda argument: self.get(method(argument))


FRAMEWORKS: dict[str, Callable[[], Xrl | Ray]] = {
    "xrl": Xrl,
    "ray": Ray,
    # By default Ray frees objects once a second. Until then each new one takes fresh pages, which
    # makes a large argument up to ten times slower. Freeing at once slows a small object a little.
    "ray_freeing": partial(Ray, _system_config={"free_objects_period_milliseconds": 0}),
}
