"""report.html and the exported tables. test_pages.py has the page in a browser."""

import shutil
from pathlib import Path

import pytest
from offline import OfflineSweep

from orchestrator.cli import main
from orchestrator.run.csv_text import csv_bytes
from orchestrator.run.ranking import rank_configs
from orchestrator.views.report.findings import rows_seen
from orchestrator.views.text_table import TextTable


@pytest.mark.slow
def test_the_report_is_written_again_from_the_run_folder_alone(sweep_file, task_file):
    tasks = Path(shutil.copytree(task_file.parent, "tasks"))
    file = sweep_file("search: {seeds: 2}\nablation: {steps: {rate: {tiny: {lr: 1e-6}}}}")
    OfflineSweep(file, "tasks=tasks/small.yaml", "trial.epochs=1").train(report=True)
    shutil.rmtree(tasks)
    page = Path("run/report.html").read_text()
    Path("run/report.html").unlink()
    assert main(["report", "run"]) == 0
    assert Path("run/report.html").read_text() == page
    assert all(part in page for part in ("Findings", "passes)", "Confusion matrix", "SHA-256"))


def test_a_search_reports_importance_even_when_nothing_else_is_left(sweep_file):
    file = sweep_file(
        "space: {lr: {low: 0.1, high: 0.9}, pooling: [cls, max]}\nsearch: {trials: 30}"
    )
    OfflineSweep(file).mock(lambda settings, epoch: settings["lr"])
    shutil.rmtree("run/trials")
    assert main(["report", "run"]) == 0
    page = Path("run/report.html").read_text()
    assert "%</b> lr" in page and "%</b> pooling" not in page
    assert "predictions are gone" in page


def test_an_ablation_with_no_result_yet_has_no_empty_panels(sweep_file):
    OfflineSweep(sweep_file("ablation: {steps: {rate: {tiny: {lr: 1e-6}}}}")).mock(None, trials=0)
    assert main(["report", "run"]) == 0
    page = Path("run/report.html").read_text()
    assert "No arm has been judged yet" in page and "<img" not in page


def test_rows_seen_and_passes_under_each_sampler(sweep_file):
    task = (
        "{{kind: classification, text: 0, label: 1, train: {0}.tsv, dev: small.tsv, overlap: keep}}"
    )
    for name, rows in (("big", 1000), ("small", 40)):
        Path(f"{name}.tsv").write_text("".join(f"film {n}\t{n % 2}\n" for n in range(rows)))
    Path("two.yaml").write_text(f"big: {task.format('big')}\nsmall: {task.format('small')}")
    file = sweep_file(
        "tasks: two.yaml\nspace: {sampling: [proportional, round_robin, joint, annealed]}"
    )
    history = OfflineSweep(file, "trial.epochs=1", "trial.batch_size=40").train().history
    seen = {
        each.config.point["sampling"]: rows_seen([("", each)], history).rows[0][1:]
        for each in rank_configs(history)
    }
    assert seen["proportional"] == ["1,000 (1.00 passes)", "40 (1.00 passes)"]
    assert seen["joint"] == seen["round_robin"] == ["520 (0.52 passes)", "520 (13.00 passes)"]
    assert sum(int(cell.split()[0].replace(",", "")) for cell in seen["annealed"]) == 1040


def test_tables_keep_text_as_text():
    table = TextTable(["a_b"], [["50% | <i>&\\x\n$"]])
    assert table.markdown() == "| a\\_b |\n|---|\n| 50% \\| \\<i\\>\\&\\\\x \\$ |"
    assert r"50\% \textbar{} \textless{}i\textgreater{}\&\textbackslash{}x \$ \\" in table.latex()
    cells = ["=1+1", "@a", "-1", "+", "-2+A1", -0.5, "a=b"]
    assert csv_bytes(["h"], [cells]) == b"h\n'=1+1,'@a,-1,+,'-2+A1,-0.5,a=b\n"


@pytest.mark.parametrize(
    ("form", "mark"), [("markdown", "| 1 | 0.2000 |"), ("latex", r"1 & 0.2000 &")]
)
def test_results_exports_tables(sweep_file, capsys, form, mark):
    OfflineSweep(sweep_file("space: {lr: [0.1, 0.2]}")).mock(lambda settings, _: settings["lr"])
    assert main(["results", "run", "--format", form]) == 0
    assert mark in capsys.readouterr().out
