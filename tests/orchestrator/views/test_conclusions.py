"""An ablation's findings as sentences and as tables to publish."""

import io
import re
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from ladder import LADDER, mock_ladder
from rich.console import Console
from support import program

from mtmodel.inference.standing import Standing
from orchestrator.cli import main
from orchestrator.run.records import Effect
from orchestrator.views.conclusions import conclusions, method
from orchestrator.views.results import effects_table
from orchestrator.views.terminal.ranking_view import show_ranking
from orchestrator.views.text_table import TextTable

MEAN = Effect(
    step="pooling",
    arm="mean",
    margin=0.01,
    settings={"pooling": "mean"},
    base_settings={"pooling": "cls"},
)


def study(*effects):
    launch = SimpleNamespace(terms={"a": {}, "b": {}}, folds=1)
    return SimpleNamespace(effects=list(effects), launch=launch)


def judged(verdict, low, high, **more):
    return replace(MEAN, verdict=verdict, delta=(low + high) / 2, low=low, high=high, **more)


@pytest.mark.parametrize(
    ("effect", "sentence"),
    [
        (judged("better", 0.012, 0.03), "mean pooling beats cls by 0.021, 0.012 to 0.030."),
        (judged("worse", -0.03, -0.0002), "mean pooling loses to cls by 0.0151, 0.0002 to 0.0300."),
        (
            judged("same", -0.0098, 0.004),
            "mean pooling is the same as cls, within 0.01: -0.0029, -0.0098 to +0.0040.",
        ),
        (
            judged("unclear", -0.012, 0.02),
            "mean pooling against cls is unclear at +0.004: a gain above 0.020 and a loss beyond "
            "0.012 are ruled out.",
        ),
        (
            judged("unclear", -14, 14.2),
            "mean pooling against cls is unclear at +0.100: nothing is ruled out.",
        ),
        (Effect(step="pooling", arm="max"), "pooling: max has no result."),
    ],
)
def test_each_verdict_has_its_sentence(effect, sentence):
    assert conclusions(study(effect))[0].sentence == sentence


def test_what_else_differs_stands_beside_the_effect():
    score = judged("unclear", -0.1, 0.1, seeds=5, diverged=1, note="rules out 0.1; more are due")
    tasks = [
        judged("better", -0.3, -0.1, metric="a", examples=800, base_examples=400),  # an error
        judged("same", -0.001, 0.001, metric="b", examples=400, base_examples=401),
    ]
    assert conclusions(study(score, *tasks))[0].remarks == (
        "better on a by 0.200, 0.100 to 0.300; 1 of 5 seeds of the arm diverged; "
        "it trained on 800 examples of a, its base on 400; more are due"
    )


def test_an_effect_of_format_1_claims_only_what_its_method_did():
    note = "more seeds would settle it (about 7)"
    old = study(judged("unclear", 0.01, 0.05, margin=None, settings={}, note=note))
    (found,) = conclusions(old)
    assert found.sentence == "pooling: mean against its base is unclear: +0.030, +0.010 to +0.050."
    assert not found.remarks and "Holm" in method(old) and "together" not in method(old)


@pytest.fixture
def ladder(sweep_file):
    return mock_ladder(sweep_file(LADDER), "ablation.tune.lr=[0.01]").history


def printed(capsys, *options):
    capsys.readouterr()
    assert main(["results", "run", *options]) == 0
    return capsys.readouterr().out


@pytest.mark.slow
def test_every_table_names_the_base_and_only_the_terminal_advises(ladder, capsys):
    text = printed(capsys)
    assert text.startswith("5 arms, each against its base in the score: 1 better, 1 worse, 2 same")
    assert all(each.sentence in text and each.remarks in text for each in conclusions(ladder))
    assert "averaging 0.9995 is the same as averaging 0," in text and "settle" in text
    assert text.count("no method sees a collapse that no seed has shown") == 1
    narrow = Console(file=io.StringIO(), width=80)
    show_ranking(narrow, ladder, Standing())
    assert re.search(r"\npooling: mean .* better\n   mean against cls\n", narrow.file.getvalue())
    table = effects_table(ladder)
    assert table.columns[table.header.index("base")][1:] == ["base"] * 2 + ["pooling: mean"] * 3
    for form in ("markdown", "latex"):
        tables = printed(capsys, "--format", form)
        assert "mean against cls" in tables and "pooling=cls" in tables and "settle" not in tables


@pytest.mark.slow
def test_latex_tables_compile_and_fit_an_article(ladder, capsys):
    long = ["google/bert_uncased_L-2_H-128_A-2", "W" * 90, "50% of $x^2$ & <b>|~\\{é} " * 9, "[*"]
    many = [f"per_task.task_{number}.batch_size" for number in range(25)]
    tables = [
        printed(capsys, "--format", "latex"),
        TextTable(long, [long[::-1], long]).latex(),
        TextTable(["#", *many], [["1", *["-0.1234 better"] * 25]]).latex(),
        *(TextTable(["#"] + [glyph * 3] * 40, []).latex() for glyph in map(chr, range(33, 127))),
    ]
    (packages,) = set(re.findall(r"% Needs (.*)", "\n".join(tables)))
    body = "\n\n".join(tables)
    Path("paper.tex").write_text(
        f"\\documentclass{{article}}{packages}\\begin{{document}}\n{body}\n\\end{{document}}"
    )
    command = [program("pdflatex"), "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert re.findall(r"Overfull \\hbox.*", done.stdout) == []
