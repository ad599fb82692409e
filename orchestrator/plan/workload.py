"""A trial's work in tokens and bytes, and how long that takes at a given pace."""

from dataclasses import dataclass

from mtmodel.config.resolved import TrialConfig
from mtmodel.training import features
from mtmodel.training.batches import examples_of
from mtmodel.training.loop import TrialInputs, batch_sampler_of
from orchestrator.plan.pace import Pace
from orchestrator.plan.resources import Allocation
from orchestrator.plan.sizes import sizes_of

STATE = 3  # in models: the weights and the optimizer's two moments
BYTES_WRITTEN_IN_A_SECOND = 1e9  # assumed
_SECONDS_TO_START_A_TRIAL = 0.3


@dataclass(frozen=True)
class EpochSeconds:
    steps: float
    scoring: float
    whole: float  # with its checkpoint, and for a first epoch the start


@dataclass(frozen=True)
class _PhaseWork:
    epochs: int
    is_frozen: bool
    drawn: float  # in tokens, in each epoch
    scored: float
    kept: float  # tokens whose vectors are computed once, before its first step
    state_bytes: float


@dataclass(frozen=True)
class Workload:
    """Without the phase of `pretrain_tasks`, which is a trial of its own."""

    _phases: list[_PhaseWork]
    _model_bytes: float

    @staticmethod
    def of(config: TrialConfig, inputs: TrialInputs) -> "Workload":
        sampler, width = batch_sampler_of(config), inputs.architecture.hidden_size
        model_bytes = sizes_of(config, inputs.architecture, inputs.weights).trained
        tokens, phases = inputs.tokens_for(config), []
        for phase, epochs in config.phase_epochs():
            drawn = scored = kept = 0.0
            examples = sampler.examples(epochs)
            for task, own in config.tasks.items():
                splits, source = tokens[task], examples_of(config, task, tokens[task].train)
                train, count = source.tokens(), examples[task] * source.settings.passes
                dev = int(splits.dev.sequence_tokens(config.max_length).sum()) * bool(own.metric)
                if phase.is_frozen and features.size_of(config, task, splits.train, width):
                    kept += min(count, len(train)) * float(train.mean())
                else:
                    drawn += count * float(train.mean()) / phase.epochs
                if phase.is_frozen and features.size_of(config, task, splits.dev, width):
                    kept += dev
                else:
                    scored += dev
            state = model_bytes * (1 if phase.is_frozen else STATE + bool(phase.averaging))
            phases.append(_PhaseWork(phase.epochs, phase.is_frozen, drawn, scored, kept, state))
        return Workload(phases, model_bytes)

    def epochs(self, pace: Pace, allocation: Allocation) -> list[EpochSeconds]:
        training, scoring = (each / allocation.per_trial for each in (pace.training, pace.scoring))
        start = _SECONDS_TO_START_A_TRIAL + self._model_bytes / BYTES_WRITTEN_IN_A_SECOND
        epochs = []
        for phase in self._phases:
            steps = phase.drawn * (scoring if phase.is_frozen else training)
            writing = phase.state_bytes / BYTES_WRITTEN_IN_A_SECOND * (1 - 1 / phase.epochs)
            start, once = start + pace.setup, phase.kept
            for _ in range(phase.epochs):
                scorings = (phase.scored + once) * scoring
                # A GPU trains on while a checkpoint is written.
                whole = (max if allocation.gpus else sum)([steps + scorings, writing])
                epochs.append(EpochSeconds(steps, scorings, start + whole))
                start = once = 0.0
        return epochs

    def seconds(self, pace: Pace, allocation: Allocation) -> float:
        return sum(each.whole for each in self.epochs(pace, allocation))
