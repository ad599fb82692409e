"""A run as a notebook's cell and `print` show it."""

from html import unescape

from offline import OfflineSweep, by_lr
from rich.text import Text

import mtsweep
from orchestrator.views.conclusions import conclusions
from orchestrator.views.terminal.console import for_a_notebook

NAME = "<img src=x onerror=alert(1)>"


def test_an_ablation_shows_its_verdicts_and_ranking_with_users_text_as_text(sweep_file):
    file = sweep_file(
        f"search: {{seeds: 2}}\nablation: {{steps: {{a: {{'{NAME}': {{lr: 0.5}}}}}}}}"
    )
    sweep = OfflineSweep(file, out=f"{NAME}\x1b[2J").mock(
        by_lr, predict=lambda settings, epoch, task: task.dev.targets[::-1]
    )
    run = mtsweep.load_run(str(sweep.folder.root))
    text, page = repr(run), run._repr_html_()
    (found,) = conclusions(sweep.history)
    for expected in (found.sentence, f"{run.winner['score']:.4f}", "constant guess", "verdict"):
        assert expected in text and expected in unescape(page)
    assert text.count(NAME) == unescape(page).count(NAME) == 3 and page.count("<table>") == 2
    assert "<img" not in page and "\x1b" not in text + page


def test_the_live_panel_keeps_users_text_as_text():
    shown = for_a_notebook(Text(f"{NAME}\x1b[2J", style="bold"))
    assert shown["text/plain"] == f"{NAME}\\x1b[2J\n"
    assert "<img" not in shown["text/html"] and NAME in unescape(shown["text/html"])


def test_a_long_ranking_is_cut_and_an_empty_one_says_so(sweep_file):
    file = sweep_file(f"space: {{lr: {[n / 100 for n in range(1, 15)]}}}\nsearch: {{method: grid}}")
    OfflineSweep(file, "trial.epochs=1").mock(by_lr, trials=0)
    assert repr(mtsweep.load_run("run")) == "Run run\n\nThere is nothing to rank yet."
    OfflineSweep(file, "trial.epochs=1").mock(by_lr)
    page = mtsweep.load_run("run")._repr_html_()
    assert page.count("<tr>") == 1 + 12 + 1 and "... and 2 more" in page
