"""Frees the workers of a Tune actor that has died, which Ray keeps reserved until the job ends.

Train neither names its placement group nor hands it out. So each actor marks its group by asking
for a few megabytes of memory, in an amount that no other actor asks for.
"""

import time
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup

from mtmodel.common.hashing import seed_from

_MEGABYTE = 2**20
_POLL_SECONDS = 1.0


def memory_mark(actor_name: str) -> int:
    job = ray.get_runtime_context().get_job_id()
    return 2 * _MEGABYTE + seed_from(job, actor_name) % (16 * _MEGABYTE)


def release_workers(actor_name: str) -> None:
    mark = memory_mark(actor_name)
    for group_id, group in ray.util.placement_group_table().items():
        is_marked = any(bundle.get("memory") == mark for bundle in group["bundles"].values())
        if is_marked and group["state"] != "REMOVED":
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(group_id)))


class Reservations:
    """Pings the actors, because Tune does not report one that dies between two trials."""

    def __init__(self) -> None:
        self._pings: dict[Any, tuple[str, ray.ObjectRef]] = {}  # by actor, with its name
        self._next_poll = 0.0

    def watch(self, actor: Any, tune_trial_id: str) -> None:
        """An actor is named after its first trial."""
        if actor not in self._pings:
            self._pings[actor] = tune_trial_id, actor.ping.remote()

    def release_those_of_dead_actors(self) -> None:
        if time.monotonic() < self._next_poll:
            return
        self._next_poll = time.monotonic() + _POLL_SECONDS
        for actor, (name, ping) in list(self._pings.items()):
            if ray.wait([ping], timeout=0)[0]:
                try:
                    ray.get(ping)
                except ray.exceptions.ActorUnavailableError:
                    pass  # the next ping will tell
                except ray.exceptions.RayError:
                    release_workers(name)
                    del self._pings[actor]
                    continue
                self._pings[actor] = name, actor.ping.remote()
