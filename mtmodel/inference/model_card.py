"""The README.md of an exported model."""

import json

from mtmodel.common.markdown import markdown_text
from mtmodel.inference.description import Description, Refit

_MOST_LABELS = 30


def model_card(description: Description) -> str:
    config, origin, standing = description.config, description.origin, description.standing
    rows = []
    for name, task in config.tasks.items():
        labels = task.labels
        names = ", ".join(labels.classes[:_MOST_LABELS]) + ", ..." * (
            len(labels.classes) > _MOST_LABELS
        )
        scale = names or f"{labels.low:g} to {labels.high:g}"
        scale = "the encoder's tokens" if labels.is_vocabulary else scale
        kind = "query and candidate" if labels.is_ranked else "pair" if task.pair else "one text"
        cells = [
            name,
            kind,
            scale,
            task.metric,
            f"{origin['dev'][name]:.4f}",
            f"{standing.dev[name].baseline:.4f}" if name in standing.dev else "",
        ]
        rows.append(f"| {' | '.join(map(markdown_text, cells))} |")
    first, task = next(iter(config.tasks.items()))
    example = '[("one text", "another")]' if task.pair else '["a text"]'
    example = '["a [MASK] text"]' if task.labels.is_vocabulary else example
    encoder_use = (
        'The encoder alone loads with transformers\' `AutoModel.from_pretrained("FOLDER")`.'
        if config.norm == "post"
        else "Its encoder is pre-norm, so transformers cannot load it."
    )
    settings = json.dumps(origin["settings"], indent=2).replace("\n", "\n    ")
    table = "\n".join(rows)
    whole = ", ".join(name for name, task in config.tasks.items() if not task.pooling)
    but = f", but not for {markdown_text(whole)}" * bool(whole)
    refit = description.refit
    scored = "the earlier model" if refit else "this model"
    warnings = "".join(f"**{markdown_text(each)}**\n\n" for each in standing.warnings(scored))
    remarks = [*standing.notes(scored.capitalize())]
    remarks += refit.standing.notes("This model") if refit else ()
    notes = "".join(f"{markdown_text(each)}\n\n" for each in remarks)
    if config.pretraining:
        first = markdown_text(", ".join(config.pretraining.tasks))
        notes += f"Before these tasks, it was trained on {first}.\n\n"
    if epochs := origin.get("unfinished"):
        notes += f"The sweep's time ended after {epochs[0]} of this trial's {epochs[1]} epochs.\n\n"
    if folds := origin.get("folds"):
        own = " This is the model of one fold, which did not train on that fold's rows."
        notes += (
            f"Its scores are its configuration's, from cross-validation with {folds} folds."
            f"{'' if refit else own}\n\n"
        )
    return f"""---
pipeline_tag: feature-extraction
tags: [mtsweep, multi-task]
---

# One encoder for {markdown_text(", ".join(config.tasks))}

{warnings}\
Fine-tuned with mtsweep from {markdown_text(origin["encoder"])}: trial {origin["trial"]}, epoch \
{origin["epoch"]}.

{_about(refit) if refit else ""}\
| task | input | labels | metric | dev{", before the refit" * bool(refit)} | best constant guess |
|---|---|---|---|---|---|
{table}

{notes}\
The settings, the seed and the epoch were chosen on these dev rows, so new data will score a little
lower{" with the earlier model" * bool(refit)}. \
Texts are cut at {config.max_length} tokens{but}. The licences of the encoder and of the \
training
data apply, and so do their biases.

{_probabilities(description)}\
## Use

```python
import mtsweep
model = mtsweep.load_model("FOLDER")
print(model.predict("{first}", {example}))
```

{encoder_use}

## Settings

    {settings}
"""


def _probabilities(description: Description) -> str:
    lines = []
    for name, own in description.calibration.items():
        unit = "row" if description.config.tasks[name].pooling else "word"
        line = f"calibrated on {own.rows:,} dev {unit}{'s' * (own.rows > 1)}."
        line = line if own.rows else "not calibrated."
        shown = [f"{value:.4g} for {label}" for label, value in own.thresholds.items()]
        if shown:
            line += f" A label applies above its threshold: {', '.join(shown[:_MOST_LABELS])}"
            line += ", and more in settings.json." if shown[_MOST_LABELS:] else "."
        lines.append(f"- {markdown_text(f'{name}: {line}')}\n")
    if not lines:
        return ""
    return (
        f"## Probabilities\n\n{''.join(lines)}\nA calibration holds for texts that are like the "
        "dev rows, and have each label as often.\n\n"
    )


def _about(refit: Refit) -> str:
    rows = ", ".join(f"{task} {count:,}" for task, count in refit.rows.items())
    return (
        "**This model was refitted on the train and dev rows together. The dev scores are from "
        "before the refit:** they are the earlier model's, which had not seen those rows. "
        "Anything fitted on dev rows, such as a calibration or a threshold, is the earlier "
        f"model's too. Rows trained on: {markdown_text(rows)}.\n\n"
    )
