"""`mtsweep refit`."""

import argparse
import sys
import time
from dataclasses import fields

import torch

from mtmodel.common.errors import InputError
from mtmodel.common.hardware import prepare_process
from mtmodel.common.storage import Location
from mtmodel.inference.description import Description
from mtmodel.training.reports import Diverged
from orchestrator.cli.output import OutputRedirect
from orchestrator.run.refit import RefitPlan, RefitRequest, plan_refit, train_refit
from orchestrator.views.terminal.console import make_console
from orchestrator.views.terminal.display import Display, LivePanel
from orchestrator.views.terminal.refit_view import EpochProgress, outcome_lines, plan_lines


def run(options: argparse.Namespace) -> int:
    given = vars(options) | {"plugins": options.plugin}
    refit_and_show(RefitRequest(**{each.name: given[each.name] for each in fields(RefitRequest)}))
    return 0


def refit_and_show(request: RefitRequest, panel: LivePanel | None = None) -> Location:
    started, display = time.monotonic(), Display(make_console(sys.stdout))
    with OutputRedirect() as quiet, quiet.waiting("Reading the data and the encoder"):
        plan = plan_refit(request)
    lines = list(plan_lines(plan))
    with plan.out.held(plan.id, plan.refitting):
        display.console.print("\n".join(lines), soft_wrap=True)
        description = _train(plan, display, panel or display.live_panel())
    for line in outcome_lines(plan, description, time.monotonic() - started):
        display.console.print(line, soft_wrap=True)
    return plan.out.root


def _train(plan: RefitPlan, display: Display, panel: LivePanel | None) -> Description:
    prepare_process(torch.get_num_threads())
    phase = plan.refitting.config.pretraining
    progress = EpochProgress(display, panel, "Epoch", plan.refitting.last_epoch)
    of_phase = EpochProgress(display, panel, "First phase, epoch", phase.epochs if phase else 0)
    if panel:
        panel.start()
    try:
        return train_refit(plan, progress, of_phase)
    except KeyboardInterrupt:
        display.console.print("The same command goes on from the last checkpoint.")
        raise
    except Diverged as error:
        raise InputError(
            f"the refit diverged: {error}. Delete {plan.out.root}, and refit another of the run's "
            "trials with --trial."
        ) from error
    except torch.OutOfMemoryError as error:
        raise InputError(
            "the GPU's memory ran out. Add a small --micro-batch-size, or --device cpu, and the "
            "refit goes on from its last checkpoint."
        ) from error
    finally:
        if panel:
            panel.stop()
