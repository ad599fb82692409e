import json
from pathlib import Path

from orchestrator.cli import main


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
    findings = {part: facts["findings"] for part, facts in found.items()}
    assert findings == {
        "train": [],
        "dev": [
            "skipped 1 row with no text or label (line 5)",
            "no dev row has 'danger', which the score then says nothing about",
            "also in the train rows: 1 row",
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
    assert all(f"{part}.csv: {note}." in plan for part in findings for note in findings[part])
    Path("set.yaml").write_text(Path("set.yaml").read_text().replace("overlap: keep,", ""))
    assert main(["sweep", str(sweep), "--dry-run"]) == 2
    assert "`overlap: drop`" in capfd.readouterr().err
