import json
from pathlib import Path

from offline import OfflineSweep

import mtsweep
from orchestrator.cli import main


def test_a_rank_names_that_configurations_best_seed(sweep_file, capsys):
    search = "search: {method: grid, pruner: none, keep: 2, seeds: 2}"
    trial = "trial: {epochs: 1, steps_per_epoch: 1, train_tasks: [sts]}"
    OfflineSweep(sweep_file(f"space: {{lr: [0.1, 0.01, 0.001]}}\n{search}\n{trial}")).train()
    for row in mtsweep.load_run("run").leaderboard.to_pylist()[:2]:
        assert main(["export", "run", "--trial", str(row["rank"]), "-o", row["config"]]) == 0
        saved = json.loads(Path(row["config"], "settings.json").read_text())
        assert saved["origin"]["trial"] == row["best_trial"]
    for rank in ("3", "0", "4"):  # the third is not kept
        assert main(["export", "run", "--trial", rank, "-o", "other"]) == 2
        assert f"has no model of {rank}. Kept:" in capsys.readouterr().err
