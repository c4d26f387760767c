"""The cluster in Prometheus's format. Only named actors get series of their own."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from xrl.remote.cluster_query import JsonDict, visible

from .feed import Feed

_PER_WORKER = {
    "cpus": ("total_cpus", "CPUs that the worker offers."),
    "cpus_used": ("used_cpus", "CPUs that actors have reserved."),
    "gpus_used": ("used_gpus", "GPUs that actors have reserved."),
    "gpus_free": ("vacant_gpus", "GPUs that are not reserved."),
    "cpu_percent": ("cpu_percent", "How busy the host's cores are."),
    "memory_used_bytes": ("used_memory", "Memory in use, on the host or within its limit."),
    "memory_free_bytes": ("vacant_memory", "Memory available, on the host or within its limit."),
}
_PER_GPU = {
    "percent": ("percent", "The share of time in which a kernel was running."),
    "memory_used_bytes": ("used_memory", "The GPU's memory in use, by any program."),
    "memory_total_bytes": ("total_memory", "The GPU's memory."),
}


def _gpu_metrics(workers: list[JsonDict]) -> Iterator[Metric]:
    for name, (key, text) in _PER_GPU.items():
        gauge = GaugeMetricFamily(f"xrl_gpu_{name}", text, labels=["host", "worker", "gpu"])
        for worker in workers:
            for gpu in (gpu for gpu in worker["gpus"] if gpu[key] is not None):
                labels = worker["hostname"], worker["id"], gpu["id"]
                gauge.add_metric([*map(visible, labels)], gpu[key])
        yield gauge


class ClusterCollector(Collector):
    def __init__(self, feed: Feed) -> None:
        self._feed = feed

    def collect(self) -> Iterator[Metric]:
        report, up = self._feed.report(), not self._feed.trouble
        yield GaugeMetricFamily("xrl_master_up", "Whether the master answers.", up)
        if not up:
            return  # stale figures would pass for current ones
        yield GaugeMetricFamily("xrl_clients", "Connected programs.", len(report["clients"]))
        yield CounterMetricFamily("xrl_actor_deaths", "Unasked-for deaths.", report["total_deaths"])
        labels = ["host", "worker"]
        families: dict[str, GaugeMetricFamily | CounterMetricFamily] = {
            key: GaugeMetricFamily(f"xrl_worker_{name}", text, labels=labels)
            for name, (key, text) in _PER_WORKER.items()
        }
        families["calls"] = CounterMetricFamily(
            "xrl_worker_calls", "Finished calls.", labels=labels
        )
        for key, family in families.items():
            for worker in report["workers"]:
                family.add_metric([visible(worker["hostname"]), worker["id"]], worker[key])
            yield family
        yield from _gpu_metrics(report["workers"])
        actors = GaugeMetricFamily("xrl_actors", "Living actors.", labels=["class", "state"])
        for pair, count in Counter(
            (visible(a["class"]), a["state"]) for a in report["actors"]
        ).items():
            actors.add_metric(pair, count)
        yield actors
        named = [actor for actor in report["actors"] if actor["name"] and actor["memory"]]
        for name, key in (("memory_bytes", "memory"), ("busy_ratio", "busy")):
            gauge = GaugeMetricFamily(
                f"xrl_actor_{name}", "Of a named actor.", labels=["class", "name", "number"]
            )
            for actor in named:
                gauge.add_metric(
                    [visible(actor[k]) for k in ("class", "name", "number")], actor[key]
                )
            yield gauge
