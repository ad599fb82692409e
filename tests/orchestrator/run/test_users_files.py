"""mtsweep replaces and deletes only what it wrote."""

from pathlib import Path

import pytest
from offline import OfflineSweep
from support import write_foreign

import mtsweep
from orchestrator.cli import main
from orchestrator.run.models import export_trial

NAMES = ["notes.txt", "2024.json", "mine.safetensors", ".tmpbackup", ".a.partial", "more/a.txt"]


class SecondWins(OfflineSweep):
    def epoch_ended(self, report):
        report.dev.update(dict.fromkeys(report.dev, len(self.history.trials) / 10))
        return super().epoch_ended(report)


def test_files_in_any_folder_of_a_run_stay_when_it_continues(sweep_file):
    file = sweep_file(
        "trial: {frozen_epochs: 1, epochs: 1}\nspace: {lr: [1e-9, 1e-2]}\n"
        "search: {method: grid, keep: 1, pruner: none}"
    )
    first = SecondWins(file).train(epochs=2)
    assert first.trained[0] in Path("run/best/README.md").read_text()
    folders = [Path("run"), *filter(Path.is_dir, Path("run").rglob("*"))]
    mine = [folder / name for folder in folders for name in NAMES]
    for each in mine:
        each.parent.mkdir(exist_ok=True)
        each.write_text("mine")
    SecondWins(file).train()
    assert first.trained[1] in Path("run/best/README.md").read_text()
    assert {each.read_text() for each in mine} == {"mine"}
    assert {each.name for each in Path("run/features").rglob("*.safetensors")} == {NAMES[2]}
    assert mtsweep.load_model("run").tasks == ["para", "sst", "sts"]


def test_an_edited_model_card_stays_and_is_set_aside_for_a_new_winner(sweep_file):
    file = sweep_file("trial: {epochs: 1}\nspace: {lr: [1e-9, 1e-2]}\nsearch: {method: grid}")
    SecondWins(file).train(epochs=1)
    card = Path("run/best/README.md")
    card.write_text(edited := card.read_text() + "Licence: MIT\n")
    SecondWins(file).train(epochs=0)
    assert card.read_text() == edited
    assert SecondWins(file).train().trained[0] in card.read_text()
    assert [each.read_text() for each in Path("run/best").glob("README.*.md")] == [edited]


@pytest.mark.slow
def test_nothing_of_an_earlier_winner_is_left(sweep_file, task_file, bert, tmp_path):
    other = write_foreign(tmp_path / "other", task_file.parent, "roberta")
    space = f"space: {{encoder: {{{other}: {{}}, {bert}: {{norm: [pre]}}}}}}"
    file = sweep_file(f"trial: {{epochs: 1}}\n{space}\nsearch: {{method: grid}}")
    sweep = OfflineSweep(file).train()
    folder, (first, second) = sweep.folder, sweep.history.trials.values()
    encoder_files = folder.encoder_files(sweep.plan.encoders[str(other)].fingerprint)
    (encoder_files / "merges.txt").write_bytes(b"a b")
    export_trial(folder, sweep.history, first, folder.root / "reused")
    assert Path("run/reused/merges.txt").exists()
    for name in ("reused", "fresh"):
        export_trial(folder, sweep.history, second, folder.root / name)
    reused, fresh = (
        {each.name: each.read_bytes() for each in Path("run", name).iterdir()}
        for name in ("reused", "fresh")
    )
    assert reused == fresh and "config.json" not in fresh


@pytest.mark.parametrize(
    "command",
    [
        ["export", "run", "-o", "mine"],
        ["export", "run", "-o", "mine/report.html"],
        ["report", "mine"],
        ["init", "mine"],
    ],
)
def test_no_command_writes_over_a_users_file(sweep_file, command):
    OfflineSweep(sweep_file("trial: {epochs: 1}")).train()
    Path("mine").mkdir()
    files = dict.fromkeys(["report.html", "sweep.yaml", "README.md"], "mine")
    for name in files:
        Path("mine", name).write_text("mine")
    assert main(command) == 2
    assert {each.name: each.read_text() for each in Path("mine").iterdir()} == files
