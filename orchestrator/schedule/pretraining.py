"""Sees to it that trials with the same `pretrain_tasks` phase train it once."""

from collections.abc import Mapping

from mtmodel.training.checkpoints import Checkpoints
from mtmodel.training.pretraining import IN_THE_PHASE
from orchestrator.plan.plan import Plan
from orchestrator.plan.resolved import Resolved
from orchestrator.run.folder import RunFolder
from orchestrator.run.history import Trial
from orchestrator.spec.space import Values


class PretrainedPhases:
    def __init__(self, plan: Plan, folder: RunFolder, running: Mapping[str, float]) -> None:
        """`running` has each running trial's epochs done, which stay at 0 during its phase."""
        self._plan, self._folder, self._running = plan, folder, running
        self._trainers: dict[Checkpoints, str] = {}
        self._users: dict[str, Checkpoints] = {}  # of the phases that no later trial will need
        self._divergences: dict[Checkpoints, str] = {}  # with their causes
        for phase in folder.pretrained_phases():
            phase.folder.discard_partial_files()

    def is_under_way(self, trial: Resolved) -> bool:
        """Whether another trial is training this one's phase, so that it has to wait."""
        phase = self._of(trial)
        return phase in self._trainers and self._running.get(self._trainers[phase]) == 0

    def divergence(self, trial: Resolved) -> str | None:
        """Why its phase diverged for another trial, if it did."""
        phase = self._of(trial)
        return self._divergences.get(phase) if phase else None

    def assign(self, trial: Resolved, settings: Values) -> Checkpoints | None:
        phase, config = self._of(trial), trial.config.pretraining
        if phase and config:
            if not phase.weights_file(config.epochs).exists():
                self._trainers[phase] = trial.trial_id
            if self._plan.resolve(settings, "auto").pretraining_id not in self._plan.shared_phases:
                self._users[trial.trial_id] = phase
        return phase

    def trial_ended(self, trial: Trial) -> None:
        """A failed trial is tried again, and then goes on with its phase."""
        if trial.status == "diverged" and (trial.cause or "").startswith(IN_THE_PHASE):
            trained = (phase for phase, trainer in self._trainers.items() if trainer == trial.id)
            self._divergences |= dict.fromkeys(trained, trial.cause or "")
        phase = self._users.pop(trial.id, None)
        if phase and trial.status != "failed" and phase not in self._users.values():
            phase.delete()

    def _of(self, trial: Resolved) -> Checkpoints | None:
        if trial.pretraining_id is None:
            return None
        return Checkpoints(self._folder.pretrained_phase(trial.pretraining_id, trial.config.seed))
