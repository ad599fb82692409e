"""Each private part of Ray that the engine uses, so that an upgrade fails here and by name."""

import inspect

import ray.train
from ray.tune.experiment import Trial
from ray.util.placement_group import PlacementGroup

from orchestrator.engine import private_ray, reservations, tuning, worker_group


def test_a_tune_trial_gives_its_actor_and_drops_its_results():
    trial = Trial("stub", config={"assignment": 1}, stub=True)
    assert tuning.actor_of(trial) is None
    trial.temporary_state.ray_actor = actor = object()
    assert tuning.actor_of(trial) is actor
    trial.update_last_result({"seconds": 1.0})
    assert "seconds" in trial.metric_analysis
    tuning.drop_results(trial)
    assert not (trial.config or trial.metric_analysis or trial.metric_n_steps)
    assert "seconds" not in trial.last_result


def test_the_dashboard_agent_takes_any_port():
    from ray._private.parameter import RayParams

    assert "dashboard_agent_listen_port" in inspect.signature(RayParams).parameters
    with private_ray._any_port_for_the_agent():
        assert RayParams().dashboard_agent_listen_port == 0
    assert RayParams().dashboard_agent_listen_port != 0


def test_train_runs_without_its_placement_group_cleaner(tmp_path):
    def callbacks(trainer):
        config = ray.train.RunConfig(storage_path=str(tmp_path))
        made = trainer(lambda: None, run_config=config)._create_default_callbacks()
        return {type(each).__name__ for each in made}

    usual, ours = callbacks(worker_group.TorchTrainer), callbacks(worker_group._Trainer)
    assert usual - ours == {"PlacementGroupCleanerCallback"}


def test_only_the_marked_placement_group_is_removed(monkeypatch):
    ours, theirs = (digit * 2 * ray.PlacementGroupID.size() for digit in "12")
    table = {
        group: {"state": "CREATED", "bundles": {0: {"memory": memory}}}
        for group, memory in ((ours, 7), (theirs, 8))
    }
    removed: list[PlacementGroup] = []
    monkeypatch.setattr(reservations, "memory_mark", lambda name: 7)
    monkeypatch.setattr(ray.util, "placement_group_table", lambda: table)
    monkeypatch.setattr(ray.util, "remove_placement_group", removed.append)
    reservations.release_workers("actor")
    assert [each.id.hex() for each in removed] == [ours]
