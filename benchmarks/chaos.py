"""Kills a sweep's processes at seeded random moments, and compares the end with an unbroken run."""

import argparse
import itertools
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from contextlib import chdir, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import torch
from offline import OfflineSweep
from support import REPOSITORY, distance, saved_weights, write_bert, write_tasks
from watched import Watched, becomes_true, local_head, ray_job, records

import mtsweep

TITLES = {
    "worker": "ray::(TrialActor|_Inner)",
    "trial driver": "ray::(TrialActor|_Inner)",  # where the trial has workers of its own
    "rank": "ray::RayTrainWorker",
    "node": "raylet",
    "control store": "gcs_server",
}
LOCAL = ("worker", "driver", "node", "ctrl-c", "worker")
RANGE = "space: {lr: {low: 1e-4, high: 1e-1, log: true}, pooling: [cls, mean]}\n"


@dataclass(frozen=True)
class Scenario:
    name: str
    text: str
    victims: tuple[str, ...]
    share: float  # of all the kills
    is_repeatable: bool = True


SCENARIOS = [
    Scenario(
        "grid",
        "space: {lr: [1e-2, 3e-3], balancing: [sum, pcgrad]}\nsearch: {method: grid, seeds: SIZE}",
        (*LOCAL, "control store"),
        0.22,
    ),
    Scenario(
        "ablation",
        "search: {seeds: SIZE}\nablation: {carry: better, tune: {lr: [1e-2, 1e-3]}, steps: "
        "{pooling: {max: {pooling: max}}, tasks: {sts: {train_tasks: [sts]}}}}",
        LOCAL,
        0.2,
    ),
    Scenario(
        "one-at-a-time",
        RANGE + "search: {trials: TRIALS, confirm: 1}\nworkers.max_concurrent: 1",
        LOCAL,
        0.2,
    ),
    Scenario("concurrent", RANGE + "search: {trials: TRIALS, seeds: 2}", LOCAL, 0.2, False),
    Scenario(
        "two-workers", "trial.epochs: TRIALS\nworkers.per_trial: 2", ("rank", "trial driver"), 0.12
    ),
    Scenario("job", "search: {seeds: TRIALS}", ("job stop",), 0.06),
]


def write_sweep(scenario: Scenario, kills: int, folder: Path) -> list[str]:
    """Long enough to outlast its kills, and saving so often that many fall within a write."""
    text = scenario.text.replace("SIZE", str(kills + 1)).replace("TRIALS", str(4 * kills + 4))
    lines = text.splitlines()
    overrides = [line.replace(": ", "=") for line in lines if "." in line.partition(":")[0]]
    base = (
        f"tasks: {folder / 'small.yaml'}\n"
        f"trial: {{encoder: {folder / 'bert'}, epochs: 3, frozen_epochs: 1, batch_size: 2, "
        "lr: 1e-2, precision: fp32}\nworkers: {cpus: 1, checkpoint_every: 0.05s}"
    )
    own = [line for line in lines if "." not in line.partition(":")[0]]
    Path(f"{scenario.name}.yaml").write_text("\n".join([base, *own]))
    return overrides


def arguments_of(name: str, overrides: list[str], out: str) -> list[str]:
    sets = itertools.chain(*(("--set", each) for each in overrides))
    return [str(Path(f"{name}.yaml").resolve()), "--out", str(Path(out).resolve()), *sets]


def wait_for_a_moment(is_running, out: str, chance: random.Random, may_be_early: bool) -> None:
    if may_be_early and chance.random() < 0.2:
        time.sleep(chance.uniform(2, 12))  # while it starts
        return
    before = records("scored", out)
    assert becomes_true(lambda: records("scored", out) > before or not is_running(), 400), "a hang"
    time.sleep(chance.uniform(0, 0.6))


def targets_of(sweep: Watched, victim: str) -> list:
    """An epoch's record can arrive after the last kill, before the new processes are up."""
    while sweep.is_running():
        if targets := sweep.family(TITLES[victim]) if victim in TITLES else [sweep.process]:
            return targets
        time.sleep(0.2)
    raise AssertionError(f"it ended too soon:\n{sweep.output}")


def kill_locally(
    scenario: Scenario, arguments: list[str], kills: int, chance: random.Random
) -> Counter[str]:
    done: Counter[str] = Counter()
    sweep = Watched(*arguments)
    try:
        for victim in itertools.islice(itertools.cycle(scenario.victims), kills):
            is_driver = victim in ("driver", "ctrl-c")
            wait_for_a_moment(sweep.is_running, scenario.name, chance, is_driver)
            with suppress(psutil.NoSuchProcess):
                chance.choice(targets_of(sweep, victim)).send_signal(
                    signal.SIGINT if victim == "ctrl-c" else signal.SIGKILL
                )
            done[victim] += 1
            if is_driver or victim in ("node", "control store"):
                status, output = sweep.finish(seconds=180, grace=30)
                assert status != 0 and (victim != "ctrl-c" or status == 130), output
                assert is_driver or "same command continues" in output, output
                sweep = Watched(*arguments)
        status, output = sweep.finish()
    finally:
        sweep.kill_family()
    assert status == 0, output
    return done


def stop_jobs(
    scenario: Scenario, arguments: list[str], kills: int, chance: random.Random
) -> Counter[str]:
    job = ["--working-dir", REPOSITORY, "--", "python", "-m", "orchestrator.sweep", *arguments]
    with local_head(cpus=2) as head:
        for number in range(kills):
            assert not ray_job(
                head, "submit", "--no-wait", "--submission-id", number, *job
            ).returncode
            wait_for_a_moment(lambda: True, scenario.name, chance, may_be_early=False)
            assert "was stopped" in ray_job(head, "stop", number).stdout
        done = ray_job(head, "submit", *job)
        assert done.returncode == 0, done.stdout
    return Counter({"job stop": kills})


def check(scenario: Scenario, overrides: list[str], kills: int) -> None:
    name, unbroken = scenario.name, f"{scenario.name}-unbroken"
    run = mtsweep.load_run(name)
    trials = run.trials.to_pylist()
    assert records("scored", name) == run.epochs.num_rows, "an epoch was recorded twice"
    assert {row["status"] for row in trials} <= {"complete", "pruned"}
    assert not list(Path(name).glob("trials/*/.*")), "a partial file is left"
    if not scenario.is_repeatable:
        assert run.leaderboard.num_rows == records("proposed", name) == 4 * kills + 4
        return
    if name == "two-workers":
        assert Watched(*arguments_of(name, overrides, unbroken)).finish()[0] == 0
    else:
        OfflineSweep(f"{name}.yaml", *overrides, out=unbroken).train()
    expected = mtsweep.load_run(unbroken)
    timed = ["train_seconds", "rows_per_second", "hardware"]
    assert run.trials.drop(timed) == expected.trials.drop(timed)
    assert run.effects == expected.effects
    assert distance(saved_weights(f"{name}/best"), saved_weights(f"{unbroken}/best")) == 0


def chaos(plan: dict[str, int], seed: int) -> Counter[str]:
    """`plan` has each scenario's number of kills. It works in the current folder."""
    torch.set_num_threads(1)
    folder, done = Path.cwd() / "inputs", Counter[str]()
    write_bert(folder / "bert", write_tasks(folder).parent)
    for scenario in SCENARIOS:
        if kills := plan.get(scenario.name):
            started, chance = time.monotonic(), random.Random(f"{seed} {scenario.name}")
            overrides = write_sweep(scenario, kills, folder)
            kill = stop_jobs if scenario.name == "job" else kill_locally
            own = kill(
                scenario, arguments_of(scenario.name, overrides, scenario.name), kills, chance
            )
            check(scenario, overrides, kills)
            print(
                f"{scenario.name}: passed {dict(own)} in {time.monotonic() - started:.0f} s",
                flush=True,
            )
            done += own
    return done


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=[each.name for each in SCENARIOS])
    options = parser.parse_args()
    chosen = [each for each in SCENARIOS if each.name in (options.only or [each.name])]
    folder = tempfile.mkdtemp(prefix="chaos")
    print(f"Working in {folder}, which stays if a check fails.", flush=True)
    with chdir(folder):
        done = chaos(
            {each.name: round(each.share * options.kills) for each in chosen}, options.seed
        )
    shutil.rmtree(folder)
    print(f"{done.total()} kills, and no work lost: {dict(done)}")


if __name__ == "__main__":
    main()
