"""`export --format`: the folders in other people's hands, and what is refused."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from every_kind import filler, write_masked_lm
from many_heads import HEADS, MAX_LENGTH, PAIRS, TASKS, train
from safetensors.torch import load_file
from support import REPOSITORY, clean_environment, write_foreign

import mtsweep
from mtmodel.common.storage import Location
from mtmodel.config.plugins import Plugin
from mtmodel.inference.formats import sentence_transformers_folder
from mtmodel.inference.formats.check import agreement, check_rows
from mtmodel.inference.formats.int8 import quantise
from mtmodel.inference.formats.onnx_graph import Graph
from mtmodel.inference.formats.source import DevSplit, Source
from mtmodel.inference.formats.tokenizing import read_outputs, write_tokenizer
from mtmodel.tasks.tags import Spans, TagSet
from mtmodel.tasks.tokens import Frame
from mtmodel.tasks.windows import WindowedSplit
from mtmodel.tasks.words import word_tokens
from orchestrator.cli import main
from orchestrator.run.dev_rows import DevRows
from orchestrator.run.folder import RunFolder

pytestmark = pytest.mark.slow

ST = "sentence-transformers"
TAKEN = {
    "onnx": ["cut", "clipped", "price", "enhanced", "both", "answers", "names", "text"],  # 4 s each
    "transformers": ["topic", "tanh", "clipped", "flags", "share", "answers", "names", "text"],
    ST: sorted({*TASKS} - {"names", "text", "price", "concat", "enhanced", "both"}),
}
IN_THE_DOCS = {
    "sst-onnx": "onnx-cut",
    "sts-st": f"{ST}-rating",
    "sst-st": f"{ST}-plain",
    "sst-hf": "transformers-topic",
    "names-hf": "transformers-names",
    "text-hf": "transformers-text",
}
WITHOUT_US = (
    "import runpy, sys; sys.modules.update(dict.fromkeys(['mtsweep', 'mtmodel', 'orchestrator']));"
    f"runpy.run_path({str(Path(__file__).with_name('stranger.py'))!r})"
)


def export(run, task, name, *more, out="out"):
    arguments = run, "--task", task, "--format", name, "-o", out, *more
    return main(["export", *map(str, arguments)])


def rows_for(task):
    """Others than the export was checked on. Some are cut, and some have a separator in them."""
    random = np.random.default_rng(1)
    starts = ["Good cats", "bad [SEP] ships", "Carlson ☃ rain", "good", "bad"] * 2
    texts = [" ".join([start, *filler(random, 0, 2 * MAX_LENGTH)]) for start in starts]
    if task == "names":
        return [["anna", "Carlson", "saw", "springfield", "."], ["rome"], ["to", "oslo", "dee"]]
    if task == "text":
        return ["cats [MASK] cats", "[MASK] rain rain rain rain"]
    return [*map(list, zip(texts, reversed(texts), strict=True))] if task in PAIRS else texts


def tag_probabilities(model, sentences):
    reader = model.reader("names")
    column, is_first = word_tokens(sentences, reader.tokenizer)
    frames = Frame.both(reader.tokenizer)
    split = WindowedSplit((column,), np.zeros(len(sentences)), *frames, is_first)
    return reader.loss.calibrated_probabilities(reader.outputs(split)).numpy()


def source_of(run, model, task):
    rows = DevRows.read(RunFolder(Location.of(run)).dev_rows(task))
    return Source(model, task, DevSplit(rows.texts, rows.targets))


@pytest.fixture(scope="module")
def exports(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    for name, tasks in TAKEN.items():
        for task in tasks:
            assert export(run / "best", task, name, out=folder / f"{name}-{task}") == 0
    return folder


@pytest.fixture(scope="module")
def found(exports, model):
    """What each folder gives in another process, which also runs the docs' examples."""
    folders = {
        f"{name}-{task}": (name, model.config_of(task).kind, rows_for(task))
        for name, tasks in TAKEN.items()
        for task in tasks
    }
    examples = re.findall(r"```py\n(.*?)```", (REPOSITORY / "docs/exports.md").read_text(), re.S)
    assert len(examples) > len(TAKEN)
    for name, folder in IN_THE_DOCS.items():
        (exports / name).symlink_to(folder)
    (exports / "jobs.json").write_text(json.dumps({"folders": folders, "examples": examples}))
    env = clean_environment(HF_HUB_OFFLINE="1", ORT_DISABLE_TELEMETRY="1", OMP_NUM_THREADS="1")
    line = [sys.executable, "-c", WITHOUT_US]
    done = subprocess.run(line, cwd=exports, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "MISSING" not in done.stderr  # as transformers says of a random head
    return json.loads((exports / "found.json").read_text())


@pytest.mark.parametrize(
    ("name", "task"), [(name, task) for name in TAKEN for task in TAKEN[name] if task != "names"]
)
def test_without_mtsweep_an_export_gives_our_predictions(found, model, name, task):
    theirs, rows = found[f"{name}-{task}"], rows_for(task)
    ours = model.predict(task, rows)
    checks = {
        "labels": lambda: [each.label for each in ours],
        "outputs": lambda: np.ravel([[*e.probabilities.values()] or [e.label] for e in ours]),
        "vectors": lambda: model.embed(
            [r[0] for r in rows] if task in PAIRS else rows, task
        ).ravel(),
        "width": lambda: model.embed([], task).shape[1],
    }
    checks["again"] = checks["outputs"]
    assert theirs
    for key, value in theirs.items():
        if key in ("labels", "width"):
            assert value == checks[key]()
        else:  # the relative bound is for prices in the millions
            assert np.ravel(value) == pytest.approx(
                checks[key](), abs=1e-4, rel=1e-5 * (task == "price") + 1e-7
            )


def test_without_mtsweep_a_tagger_gives_our_probabilities_and_their_spans(found, model):
    sentences, classes = rows_for("names"), model.config_of("names").labels.classes
    ours = tag_probabilities(model, sentences)
    assert np.array(found["onnx-names"]["outputs"]) == pytest.approx(ours, abs=1e-4)
    tags = TagSet.of(classes)
    spans = Spans.of(tags.codes[ours.argmax(axis=1)], np.array([*map(len, sentences)]))
    theirs = [span[0] for row in found["transformers-names"]["spans"] for span in row]
    assert theirs == [tags.types[at] for at in spans.types] != []


def test_a_cosines_probability_follows_from_its_vectors_and_config(exports, model):
    own = json.loads((exports / f"{ST}-near/config.json").read_text())["mtsweep"]["calibration"]
    pairs = rows_for("near")
    first, second = (model.embed(each, "near", normalize=True) for each in zip(*pairs, strict=True))
    logits = own["scale"] * (first * second).sum(axis=1) + own["bias"]
    ours = [each.probabilities["1"] for each in model.predict("near", pairs)]
    assert 1 / (1 + np.exp(-logits)) == pytest.approx(ours, abs=1e-5)


def test_an_onnx_folder_has_the_thresholds_and_nothing_of_this_machine(exports, found, model):
    folder = exports / "onnx-cut"
    files = {"model.onnx", "config.json", "tokenizer.json", "tokenizer_config.json"}
    assert {each.name for each in folder.iterdir()} == files
    assert json.loads((folder / "config.json").read_text())["mtsweep"]["thresholds"] == {"1": 0.3}
    assert not any(b"mtmodel" in each.read_bytes() for each in folder.iterdir())
    fitted = json.loads((exports / "onnx-enhanced/config.json").read_text())["mtsweep"]
    thresholds = np.array([*fitted["thresholds"].values()])
    chances = np.array(found["onnx-enhanced"]["outputs"])
    assert ((chances > thresholds) != (chances > 0.5)).any()  # so the labels did test them


def test_gelu_and_the_norms_are_single_nodes_and_attention_transposes_only_its_keys(exports):
    import onnx

    nodes = [each.op_type for each in onnx.load(exports / "onnx-names/model.onnx").graph.node]
    counts = [nodes.count(name) for name in ("Gelu", "LayerNormalization", "Transpose")]
    assert counts == [2, 5, 2 + 2]  # for two layers; two more transposes are of indices


@pytest.mark.parametrize("task", TASKS)
def test_the_graph_computes_every_head(run, model, task):
    """Untraced, which is quick."""
    source = source_of(run, model, task)
    rows, graph = check_rows(source), Graph(source)
    write_tokenizer(source, Path("tokenizer"), source.is_apart)

    @torch.no_grad()
    def first_output(inputs):
        return graph(**{key: torch.from_numpy(own) for key, own in inputs.items()})[0].numpy()

    outputs = read_outputs(source, Path("tokenizer"), rows, first_output)
    assert agreement(source, rows, outputs).difference < 1e-5
    assert agreement(source, rows, np.roll(outputs, 1, axis=0)).difference > 1e-4


@pytest.mark.parametrize("task", ["cut", "clipped", "price", "answers", "names", "text"])
def test_int8_is_scored_as_the_run_scores(run, model, exports, task):
    folder = Path(shutil.copytree(exports / f"onnx-{task}", "int8"))
    scores = quantise(source_of(run, model, task), folder)
    if task != "cut":  # the run decides each row at its threshold by other rows' calibration
        assert scores.fp32 == pytest.approx(mtsweep.load_run(run).winner[f"dev.{task}"], abs=1e-4)
    assert scores.fp32 != 0 and scores.int8 == pytest.approx(scores.fp32, abs=0.1)
    assert json.loads((folder / "config.json").read_text())["mtsweep"]["dev"] == vars(scores)


def test_int8_of_a_roberta_lora_fold_is_scored_on_the_rows_that_it_did_not_see(task_file, capsys):
    import onnx

    encoder = write_foreign(Path("roberta").resolve(), task_file.parent, "roberta")
    run = train(Path.cwd(), encoder, ["cosine", "tanh", "names"], search={"folds": 2}, lora_rank=2)
    capsys.readouterr()
    assert export(run, "cosine", "onnx", "--int8") == 0
    notes, trials = (
        json.loads(Path("out/config.json").read_text())["mtsweep"],
        mtsweep.load_run(run).trials,
    )
    (trial,) = (each for each in trials.to_pylist() if each["trial"] == notes["trial"])
    assert notes["dev"]["fp32"] == pytest.approx(trial["dev.cosine"], abs=1e-4)
    assert 0 < abs(notes["dev"]["int8"] - notes["dev"]["fp32"]) < 0.1
    assert f"In int8, pearson is {notes['dev']['int8']:.4f} on" in capsys.readouterr().out
    matrices = [
        each
        for each in onnx.load("out/model.onnx").graph.initializer
        if len(each.dims) > 1 and each.data_type != each.INT64
    ]
    assert {(each.name.split(".")[0], each.data_type == each.FLOAT) for each in matrices} == {
        ("encoder", False),
        ("head", True),
    }
    assert export(run, "cosine", ST, out="vectors") == 0
    assert export(run, "tanh", "transformers", out="pooled") == 0
    name = "encoder.layer.0.attention.self.query.weight"
    folders = encoder, Path("pooled"), Path("vectors")
    before, *merged = (
        next(
            own for key, own in load_file(each / "model.safetensors").items() if key.endswith(name)
        )
        for each in folders
    )
    assert [torch.linalg.matrix_rank(each - before, rtol=1e-3) for each in merged] == [2, 2]
    assert export(run, "names", "transformers", out="words") == 0  # each is after a space


def test_onnx_takes_pre_norm_and_a_plugins_pooling(pooled_lm, capsys):
    page = (REPOSITORY / "docs/plugins.md").read_text()
    plugin = Path("exported_pooling.py").resolve()
    plugin.write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    try:
        run = train(Path.cwd(), pooled_lm, ["plain"], [plugin], norm="pre", pooling="attention")
        assert export(run, "plain", ST, "--plugin", plugin) == 2
        assert "`norm: pre`, which its encoders lack. Use --format onnx." in capsys.readouterr().err
        assert export(run, "plain", "onnx", "--plugin", plugin) == 0
    finally:
        Plugin.read(plugin).unload()


@pytest.mark.parametrize(
    ("family", "activation"), [("distilbert", "relu"), ("electra", "gelu"), ("mpnet", "tanh")]
)
def test_transformers_takes_other_families_heads(family, activation, monkeypatch):
    monkeypatch.setitem(HEADS["tanh"][2], "head_activation", activation)
    run = train(Path.cwd(), write_masked_lm(Path(family).resolve(), family), ["tanh", "text"])
    assert [export(run, task, "transformers", out=task) for task in ("tanh", "text")] == [0, 0]


def test_an_encoder_on_transformers_own_code_is_exported(capsys):
    ids = {"bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}
    encoder = write_masked_lm(Path("modern").resolve(), "modernbert", local_attention=4, **ids)
    run = train(Path.cwd(), encoder, ["concat", "text"])
    assert export(run, "concat", "onnx") == export(run, "text", "transformers", out="lm") == 0


@pytest.mark.parametrize(
    ("task", "name", "setting", "others"),
    [
        ("plain", "transformers", "`pooling: mean`", f"--format {ST} or --format onnx"),
        ("cut", "transformers", "`threshold` of 0.3", f"--format {ST} or --format onnx"),
        ("weighted", "transformers", "`class_weights`", f"--format {ST} or --format onnx"),
        ("year", "transformers", "`loss: mse`", f"--format {ST} or --format onnx"),
        ("cosine", "transformers", "`pair: cosine`", f"--format {ST} or --format onnx"),
        ("concat", ST, "`pair: concat`", "--format onnx"),
        ("price", ST, "log scale", "--format onnx"),
        ("names", ST, "`kind: tagging`", "--format transformers or --format onnx"),
    ],
)
def test_a_refusal_names_the_setting_and_what_would_do(run, capsys, task, name, setting, others):
    assert export(run, task, name) == 2
    error = capsys.readouterr().err
    assert setting in error and error.endswith(f" Use {others}.\n") and not Path("out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("RUN --format onnx", "name one task with --task"),
        ("RUN --format onnx --task plan", "Did you mean 'plain'?"),
        ("RUN --task plain", "--task needs --format"),
        ("RUN --format transformers --int8", "--int8 needs --format onnx"),
        ("RUN/best --format onnx --task plain --int8", "Name a run folder"),
        ("RUN/best", "Add --format"),
        ("RUN/best --format onnx --trial 1", "Remove --trial"),
        ("nowhere --format onnx", "neither a run folder nor"),
    ],
)
def test_bad_arguments_are_refused(run, capsys, arguments, message):
    given = [each.replace("RUN", str(run)) for each in arguments.split()]
    assert main(["export", *given, "-o", "out"]) == 2
    assert message in capsys.readouterr().err and not Path("out").exists()


def test_onnx_runtimes_telemetry_is_off_before_it_is_imported():
    script = "import os, mtmodel.inference.formats; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    env = {key: own for key, own in clean_environment().items() if not key.startswith("ORT_")}
    assert subprocess.check_output([sys.executable, "-c", script], env=env, text=True) == "1\n"


def test_a_missing_package_is_named(run, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert export(run, "plain", "onnx") == 2
    assert "pip install '.[exports]'" in capsys.readouterr().err


def test_an_export_that_disagrees_is_not_written(run, capsys, monkeypatch):
    monkeypatch.setitem(sentence_transformers_folder._POOLINGS, "mean", "cls")
    assert export(run, "plain", ST) == 2
    assert "differ from predict's" in capsys.readouterr().err and not Path("out").exists()


def test_a_full_disk_leaves_nothing_but_the_users_own_files(run, monkeypatch):
    copy = Location.copy_from

    def fail_last(self, source):
        if str(self).endswith("/out/config.json"):
            raise OSError(28, "No space left on device")
        copy(self, source)

    monkeypatch.setattr(Location, "copy_from", fail_last)
    assert export(run, "plain", ST) == 1 and not Path("out").exists()
    Path("out/.git").mkdir(parents=True)
    assert export(run, "plain", ST) == 1 and [*Path("out").iterdir()] == [Path("out/.git")]
