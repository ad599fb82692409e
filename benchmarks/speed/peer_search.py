"""The grid through Trainer.hyperparameter_search, as a process of its own: see `main`."""

import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import transformers

from benchmarks.speed.peers import classifier, tokenised
from benchmarks.speed.workload import BATCH_SIZE, ENCODERS, GRID, load_tasks
from orchestrator.engine.private_ray import private_ray


def _accuracy(scored) -> dict:
    return {"accuracy": float((scored.predictions.argmax(-1) == scored.label_ids).mean())}


def _on_optuna(trials: int) -> dict:
    import optuna

    def space(trial):
        return {key: trial.suggest_categorical(key, values) for key, values in GRID.items()}

    return {
        "hp_space": space,
        "n_trials": trials,
        "sampler": optuna.samplers.GridSampler(GRID, seed=0),
    }


def _on_ray() -> dict:
    from ray import tune

    space = {key: tune.grid_search(values) for key, values in GRID.items()}
    return {"hp_space": lambda _: space, "n_trials": 1, "storage_path": str(Path("ray").resolve())}


def main(
    back_end: str, data_dir: str, size: str = "tiny", epochs: str = "1", trials: str = "16"
) -> None:
    # Ray's own start would listen outward, and it has to be set up before Trainer imports it.
    with private_ray(include_dashboard=False) if back_end == "ray" else nullcontext():
        task, encoder = load_tasks(Path(data_dir), "sst")["sst"], ENCODERS[size]
        tokenizer = transformers.AutoTokenizer.from_pretrained(encoder)
        best = transformers.Trainer(
            model_init=partial(_classifier, encoder),
            args=transformers.TrainingArguments(
                per_device_train_batch_size=BATCH_SIZE, num_train_epochs=int(epochs)
            ),
            train_dataset=tokenised(tokenizer, task.train, range(len(task.train))),
            eval_dataset=tokenised(tokenizer, task.dev, range(len(task.dev))),
            processing_class=tokenizer,
            compute_metrics=_accuracy,
        ).hyperparameter_search(
            backend=back_end,
            direction="maximize",
            **_on_ray() if back_end == "ray" else _on_optuna(int(trials)),
        )
    Path("best").write_text(str(best.objective))


def _classifier(encoder: str, trial):
    return classifier(encoder)


if __name__ == "__main__":
    main(*sys.argv[1:])
