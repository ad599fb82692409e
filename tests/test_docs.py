"""The docs, the schemas and the cluster files, held against the code."""

import dataclasses
import json
import re
from pathlib import Path

import jsonschema
import pytest
import ray.autoscaler
from offline import OfflineSweep, sweep_in_process
from ruamel.yaml import YAML
from support import REPOSITORY

from mtmodel.config.settings import VARIANTS, TaskSettings, TrialSettings
from mtmodel.tasks import kinds
from mtmodel.tasks.spec import TaskSpec
from orchestrator.run.records import KINDS
from orchestrator.spec import ablation, shipped
from orchestrator.spec.layers import TOP_KEYS
from orchestrator.spec.options import Search, Workers
from orchestrator.spec.schema import sweep_schema, task_set_schema
from orchestrator.spec.sweep import load_sweep
from orchestrator.spec.task_set import read_task_set

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
read_yaml = YAML(typ="safe", pure=True).load


def page(name):
    return (REPOSITORY / "docs" / name).read_text()


def documented(heading):
    section = page("reference.md").split(f"## {heading}\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \| (?:`(.*?)` )?\| (.*) \|$", section, re.MULTILINE)
    return {key: (default, meaning) for key, default, meaning in rows}


@pytest.mark.parametrize(
    ("heading", "model"),
    [("`trial`", TrialSettings), ("`search`", Search), ("`workers`", Workers), ("Task", TaskSpec)],
)
def test_the_reference_has_every_key_with_its_default(heading, model):
    keys = documented(heading)
    assert keys.keys() == model.model_fields.keys() - {"variants"}
    for key, (default, _) in keys.items():
        field = model.model_fields[key]
        if not default:
            assert field.is_required() or not field.get_default(call_default_factory=True), key
        elif model is TaskSpec:
            assert read_yaml(default) == field.default
        else:
            assert getattr(model(**{key: read_yaml(default)}), key) == field.default


def test_the_reference_has_the_other_keys_and_every_variant():
    assert documented("Sweep file").keys() == set(TOP_KEYS)
    assert documented("`ablation`").keys() == set(ablation.KEYS)
    own = documented("`per_task.NAME`")
    assert own.keys() == TaskSettings.model_fields.keys() - TrialSettings.model_fields.keys()
    for key, registry in VARIANTS.items():
        assert all(f"`{name}`" in " ".join((documented("`trial`") | own)[key]) for name in registry)
    for kind, names in ((name, each.metrics) for name, each in kinds.KINDS.items()):
        row = re.search(rf"^\| `{kind}` \|(.*)", page("tasks.md"), re.MULTILINE)[1]
        assert [each for each in re.findall(r"`(\w+)`", row) if each != "positive"] == list(names)


@pytest.mark.parametrize("kind", KINDS)
def test_the_ledgers_records_are_documented(kind):
    cells = re.search(rf"^\| `{kind}` \|.*\|(.*)\|$", page("run-folder.md"), re.MULTILINE)[1]
    assert re.findall(r"`(\w+)`", cells) == [each.name for each in dataclasses.fields(KINDS[kind])]


def examples(language):
    return [
        block
        for file in PAGES
        for block in re.findall(rf"```{language}\n(.*?)```", file.read_text(), re.DOTALL)
    ]


def test_every_yaml_example_and_shipped_file_loads_and_fits_its_schema(tmp_path):
    file = tmp_path / "example.yaml"
    for text in [*examples("yaml"), *map(Path.read_text, sorted(shipped.SPACES.rglob("*.yaml")))]:
        is_task_set = "kind:" in text
        jsonschema.validate(read_yaml(text), task_set_schema() if is_task_set else sweep_schema())
        if is_task_set:
            (tmp_path / "tasks.yaml").write_text(text)
            assert read_task_set(tmp_path / "tasks.yaml", None).specs
        elif "extends:" not in text:
            file.write_text(text)
            assert load_sweep(str(file)).budget


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (sweep_schema, "trial: {poolng: cls}"),
        (sweep_schema, "trial: {per_task.sts.weight: heavy}"),
        (sweep_schema, "space: {optimizer: {sgd: {lr: [fast]}}}"),
        (sweep_schema, "search: {time: 8}"),
        (task_set_schema, "a: {kind: parsing, text: t, label: l, train: f}"),
        (task_set_schema, "a: {kind: regression, text: t, label: l}"),
    ],
)
def test_the_schemas_catch_slips(schema, text):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(read_yaml(text), schema())


def test_the_python_examples_run(sweep_file, bert, capsys, monkeypatch):
    sweep_in_process(monkeypatch, f"trial.encoder={bert}", "trial.epochs=1")
    OfflineSweep(sweep_file("trial: {epochs: 1}"), out="runs/ablation-sample").train()
    for example in examples("python"):
        if "mtsweep.plugin" not in example:  # that one has a test of its own
            exec(example, {})
            assert "label" in capsys.readouterr().out


@pytest.mark.parametrize("file", PAGES, ids=lambda file: file.name)
def test_links_lead_somewhere(file):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", file.read_text()):
        target = file.parent / path if path else file
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [each.lower().replace(" ", "-") for each in headings]


def test_the_launcher_file_fits_rays_schema_and_no_dashboard_is_open():
    launcher, job = (
        read_yaml(REPOSITORY / "cluster" / name) for name in ("aws.yaml", "rayjob.yaml")
    )
    schema = Path(ray.autoscaler.__file__).with_name("ray-schema.json")
    jsonschema.validate(launcher, json.loads(schema.read_text()))
    assert "--dashboard-host=127.0.0.1" in launcher["head_start_ray_commands"][-1]
    cluster = job["spec"]["rayClusterSpec"]
    assert (cluster["authOptions"]["mode"], cluster["headGroupSpec"]["serviceType"]) == (
        "token",
        "ClusterIP",
    )
    assert f"\nray=={cluster['rayVersion']}\n" in (REPOSITORY / "constraints.txt").read_text()
