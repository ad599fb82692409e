import json
from pathlib import Path

from orchestrator.cli import main
from orchestrator.spec.task_set import read_task_set
from orchestrator.views.terminal.reading_view import findings


def test_the_plan_shows_all_that_check_finds(sweep_file, bert, capfd):
    def write(name, rows):
        Path(name).write_text("text,label\n" + "".join(f"{a},{b}\n" for a, b in rows))

    write("train.csv", [("the " * n + "film", "ab"[n % 2]) for n in range(8)] + [("a", "danger")])
    write("dev.csv", [("film", "a"), ("ሰላም ዓለም", "b"), ("a " * 20, "b"), ("a film", "")])
    write("test.csv", [("a " * 20, "a"), ("a a", "b"), ("a a a", "danger")])
    Path("set.yaml").write_text(
        "mood: {kind: classification, text: text, label: label, overlap: keep,\n"
        "       train: train.csv, dev: dev.csv, test: test.csv}"
    )
    assert main(["check", "set.yaml", "--encoder", str(bert), "--max-length", "16", "--json"]) == 0
    found = json.loads(capfd.readouterr().out)["mood"]
    notes = {part: facts["findings"] for part, facts in found.items()}
    assert notes == {
        "train": [],
        "dev": [
            "skipped 1 row with no text or label (line 5)",
            "no dev row has 'danger', which the score then says nothing about",
            "also in the train rows: 1 row",
            "on 3 rows, luck can pick a winner and flatter its score; search.folds scores all 12 "
            "train and dev rows",
            f"9% of the tokens are unknown to {bert}; choose an `encoder` that knows this "
            "language or script",
            "max_length 16 cuts 1 row",
        ],
        "test": [
            "also in the dev rows, which choose the winner: 1 row",
            "max_length 16 cuts 1 row",
        ],
    }
    sweep = sweep_file("tasks: set.yaml\ntrial: {max_length: 16}")
    assert main(["sweep", str(sweep), "--dry-run"]) == 0
    plan = capfd.readouterr().out
    assert all(f"{part}.csv: {note}." in plan for part in notes for note in notes[part])
    Path("set.yaml").write_text(Path("set.yaml").read_text().replace("overlap: keep,", ""))
    assert main(["sweep", str(sweep), "--dry-run"]) == 2
    assert "`overlap: drop`" in capfd.readouterr().err


def test_folds_are_advised_for_few_dev_rows_until_they_are_on(sweep_file):
    def is_advised(dev_rows, folds):
        for name, rows in (("a.csv", range(20)), ("b.csv", range(20, 20 + dev_rows))):
            Path(name).write_text("text,label\n" + "".join(f"film {n},{n % 2}\n" for n in rows))
        tasks = read_task_set(Path("set.yaml"), None).load(["t"], folds)
        notes = (note for part in tasks["t"].splits for note in findings(tasks, "t", part, []))
        return any("search.folds" in note for note in notes)

    keys = "kind: classification, text: text, label: label, train: a.csv, dev: b.csv"
    Path("set.yaml").write_text(f"t: {{{keys}}}")
    assert [is_advised(624, 1), is_advised(625, 1), is_advised(624, 3)] == [True, False, False]
