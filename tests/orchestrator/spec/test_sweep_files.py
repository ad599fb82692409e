import sys

import pytest

from mtmodel.common.errors import InputError
from orchestrator.plan.plan import make_plan
from orchestrator.spec import shipped
from orchestrator.spec.sweep import load_sweep
from orchestrator.spec.task_set import read_task_set

OPTIMIZERS = """
space:
  pooling: [cls, mean]
  optimizer:
    adamw: {lr: {low: 1e-5, high: 1e-3, log: true}}
    sgd: {lr: [0.1, 1]}
"""


@pytest.fixture
def load(sweep_file):
    return lambda text="", *overrides: load_sweep(str(sweep_file(text)), overrides)


@pytest.mark.parametrize("file", sorted(shipped.SPACES.rglob("*.yaml")), ids=lambda file: file.stem)
def test_every_shipped_file_is_valid(file):
    if file.parent == shipped.TASK_SETS:
        others = {"cfimdb": ["cfimdb"], "wnut": ["entities", "pos", "tweets"]}
        names = others.get(file.stem, ["sst", "para", "sts"])
        assert list(read_task_set(file, None).specs) == names
    else:
        assert load_sweep(file.stem).budget >= 1


def test_the_shipped_ablation_searches_the_papers_dimensions():
    sweep = load_sweep("ablation")
    assert {"norm", "head_layers", "pooling", "optimizer", "lr"} <= {*sweep.space.searched_keys()}
    assert "cross" in sweep.space.choices("per_task.sts.pair")
    assert (sweep.search.method, sweep.search.prunes, sweep.budget >= 12) == ("tpe", True, True)


def test_exponents_are_numbers_everywhere(load):
    sweep = load(
        "trial: {frozen_lr: 1e-5}\nspace: {lr: [1e-5, 3e-5], clip: {low: 1e-1, high: 1e1}}",
        "trial.weight_decay=2e-2",
    )
    assert (sweep.trial["frozen_lr"], sweep.trial["weight_decay"]) == (1e-5, 0.02)
    lr, clip = sweep.space.dimensions
    assert (lr.values, clip.low, clip.high, clip.is_integer) == ([1e-5, 3e-5], 0.1, 10.0, False)


BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join(['*' + old] * 9)}]\n"
    for old, new in zip("abcdefghi", "bcdefghij", strict=True)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trial: {lr: fast}", r"study.yaml:2: trial.lr: should be a valid number, not 'fast'"),
        ("trial:\n  poolng: cls", r"study.yaml:3: trial.poolng: .*Did you mean 'pooling'"),
        ("trial: {pooling: maen}", r"trial.pooling: .*Did you mean 'mean'"),
        ("trial: {norm: pr}", r"trial.norm: .*Did you mean 'pre'"),
        ("trial: {epochs: true}", "trial.epochs"),
        ("trial: {lr: .nan}", "trial.lr"),
        ("trial:\n  lr: 1\n  lr: 2", r"study.yaml:4: trial.lr: repeats .*study.yaml:3"),
        ("trial:\n  per_task.sts.pair: cross\n  per_task: {sts: {pair: concat}}", "repeats"),
        ("trial: {per_task.stss.pair: cross}", "unknown task. Did you mean 'sts'"),
        ("trial: {per_task.sts.lr: 1}", "trial.per_task.sts.lr: unknown key"),
        ("trial: {train_tasks: [sst, parra]}", "Did you mean 'para'"),
        ("trial: [lr]", "trial: needs `key: value`"),
        ("serach: {}", "Did you mean 'search'"),
        ("search: {trails: 3}", "Did you mean 'trials'"),
        ("search: {time: 8}", "search.time: needs a duration"),
        ("search: {start_from: nowhere}", "not a run folder"),
        ("space: {lr: [1e-3, slow]}", "space.lr: should be a valid number"),
        ("space: {lr: []}", "no choices"),
        ("space: {lr: [1, 1.0]}", "twice"),
        ("space: {lr: {low: 1, high: 0.1}}", "must be below"),
        ("space: {lr: {low: 0.1, hi: 1}}", "space.lr.hi: unknown key"),
        ("space: {dropout: {low: 0, high: 0.5, log: true}}", "low above 0"),
        ("space: {pooling: {low: cls, high: mean}}", "only numbers have ranges"),
        ("space: {seed: [1, 2]}", "search.seeds"),
        ("space: {lr: [1], optimizer: {sgd: {lr: [2]}}}", "lr is searched in two places"),
        ("space: {optimizer: {sgd: [1]}}", "space.optimizer.sgd: needs"),
        ("space: {lr: {low: 0.1, high: 1}}\nsearch: {method: grid}", "cannot cover the range"),
        (
            "space: {batch_size: {low: 1, high: 60000}, head_width: {low: 1, high: 16000}}\n"
            "search: {method: grid}",
            "960,000,000 points",
        ),
        ("score: {sst: 0}", "score.sst: a weight must be above 0"),
        ("score: cours", "Did you mean 'course'"),
        ("tasks: smaple", "study.yaml:2: tasks: .*Did you mean 'sample'"),
        ("trial: {lr: 1", "study.yaml:3: not valid YAML"),
        ("trial: !!python/object/apply:os.getcwd []", "not valid YAML"),
        (BOMB, "expands past"),
        ("trial: &a {per_task: *a}", "expands past"),
    ],
)
def test_bad_input_names_the_place_and_the_remedy(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trial.lr", "KEY=VALUE"),
        ("trial.lr=fast", "--set: trial.lr: should be a valid number"),
        ("lr=1", "--set: lr: unknown key"),
        ("trial.lr.low=1", "trial.lr"),
        ("trial.lr=[1", "--set trial.lr:1: not valid YAML"),
    ],
)
def test_bad_overrides(load, override, message):
    with pytest.raises(InputError, match=message):
        load("", override)


def test_all_problems_are_told_at_once(load):
    with pytest.raises(InputError) as raised:
        load("trial: {lr: fast, epoch: 1}\nworkers: {cpus: 0}")
    assert len(str(raised.value).splitlines()) == 3


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("trial.lr=0.5", {"pooling": "cls, mean", "optimizer": "adamw, sgd"}),
        ("trial.optimizer=sgd", {"pooling": "cls, mean", "lr": "0.1, 1.0"}),
        ("trial.optimizer=yogi", {"pooling": "cls, mean"}),
        ("space.optimizer=null", {"pooling": "cls, mean"}),
        ("space={}", {}),
    ],
)
def test_setting_a_searched_key_pins_it(load, override, expected):
    assert load(OPTIMIZERS, override).space.describe() == expected


def test_set_reaches_into_dimensions_and_tasks(load):
    sweep = load(
        OPTIMIZERS,
        "space.optimizer.adamw.lr.high=1e-2",
        "space.per_task.sts.pair=[cross, cosine]",
        "trial.per_task.para.loss=mse",
        "score.sst=2",
        "search.time=1h30m",
    )
    assert "1e-05 to 0.01" in sweep.space.describe()["optimizer"]
    assert sweep.space.choices("per_task.sts.pair") == ["cross", "cosine"]
    assert sweep.trial["per_task.para.loss"] == "mse"
    assert (sweep.score, sweep.search.time) == ({"sst": 2}, 5400)


def test_extends_merges_by_key_and_reads_paths_from_each_file(sweep_file, tmp_path, task_file):
    sweep_file(OPTIMIZERS + "search: {trials: 5, seeds: 2}", name="parent")
    (tmp_path / "below").mkdir()
    child = tmp_path / "below" / "child.yaml"
    child.write_text("extends: ../parent.yaml\ntrial: {pooling: max}\nsearch: {trials: 7}")
    sweep = load_sweep(str(child))
    assert (sweep.trial["pooling"], sweep.trial["epochs"]) == ("max", 3)
    assert sweep.space.searched_keys() == ["optimizer", "lr"]
    assert (sweep.search.trials, sweep.search.seeds, sweep.task_set.file) == (7, 2, task_file)


def test_a_circle_of_extends_is_refused(sweep_file, tmp_path):
    file = sweep_file()
    (tmp_path / "base.yaml").write_text("extends: study.yaml")
    with pytest.raises(InputError, match="forms a cycle with"):
        load_sweep(str(file))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_a_windows_editor(sweep_file, encoding):
    file = sweep_file("# café\ntrial:\n  lr: 2e-5")
    file.write_bytes(file.read_text().replace("\n", "\r\n").encode(encoding))
    assert load_sweep(str(file)).trial["lr"] == 2e-5


@pytest.mark.parametrize(
    ("workers", "message"),
    [
        ("{strategy: zero2, deepspeed: {gradient_clipping: 5}}", "trial.clip decides this"),
        ("{strategy: zero2, deepspeed: {fp16: {enabled: true}}}", "trial.precision decides"),
        ("{strategy: zero2, deepspeed: {zero_optimization: {stage: 3}}}", "contradicts"),
        (
            "{strategy: zero2, deepspeed: {zero_optimization: {overlap_com: true}}}",
            "'overlap_comm'",
        ),
        ("{deepspeed: {steps_per_print: 1}}", "no effect under ddp"),
        ("{strategy: zero3}", "pcgrad needs each task's whole gradient"),
    ],
)
def test_deepspeed_settings_that_contradict_the_trial_are_refused(load, workers, message):
    with pytest.raises(InputError, match=message):
        make_plan(load(f"space: {{balancing: [sum, pcgrad]}}\nworkers: {workers}"))


def test_a_balancer_without_its_extra_is_refused(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "cvxpy", None)
    make_plan(load("space: {balancing: [upgrad, mgda]}"))
    with pytest.raises(InputError, match=r"cagrad needs cvxpy\. Install mtsweep's cagrad extra"):
        make_plan(load("space: {balancing: [sum, cagrad]}"))


def test_a_deepspeed_file_written_for_transformers_passes(load, tmp_path):
    (tmp_path / "ds.json").write_text(
        '{"bf16": {"enabled": "auto"}, "train_batch_size": "auto", '
        '"zero_optimization": {"stage": 2, "overlap_comm": true, "reduce_bucket_size": "auto"}}'
    )
    passed = load("workers: {strategy: zero2, deepspeed: ds.json}").execution.deepspeed
    assert passed == {"zero_optimization": {"stage": 2, "overlap_comm": True}}


def test_a_data_dir_is_never_ignored(tmp_path):
    with pytest.raises(InputError, match="Add --tasks cs224n"):
        load_sweep("ablation", data_dir=tmp_path)
    with pytest.raises(InputError, match=r"ids-sst-train.csv does not exist.*--data-dir"):
        make_plan(load_sweep("ablation", tasks="cs224n"))
