"""Frees the workers of a trial whose driver died, which Ray keeps reserved until the job ends.

Train neither names its placement group nor hands it out, so each trial marks its own by asking
for a few megabytes of memory in an amount that no other trial does.
"""

import ray
from ray.util.placement_group import PlacementGroup

from mtmodel.common.hashing import seed_from

_MEGABYTE = 2**20


def memory_mark(trial_id: str) -> int:
    job = ray.get_runtime_context().get_job_id()
    return 2 * _MEGABYTE + seed_from(job, trial_id) % (16 * _MEGABYTE)


def release_workers(trial_id: str) -> None:
    mark = memory_mark(trial_id)
    for group_id, group in ray.util.placement_group_table().items():
        is_marked = any(bundle.get("memory") == mark for bundle in group["bundles"].values())
        if is_marked and group["state"] != "REMOVED":
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(group_id)))
