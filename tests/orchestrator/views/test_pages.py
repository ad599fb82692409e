"""report.html in a browser: wide, on a phone, on paper, and by the keyboard alone."""

import re
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest
from browser import chromium, resize
from ladder import LADDER, mock_ladder
from offline import OfflineSweep
from selenium.webdriver import ActionChains, Keys

from orchestrator.cli import main
from orchestrator.run.ranking import winner_of
from orchestrator.run.rounds import round_of
from orchestrator.views.results import effects_table

pytestmark = pytest.mark.slow

HOSTILE = "</td><script>document.title='taken'</script><img src=x onerror=alert(1)> $\\bad{$ 日本"
FAILING = """
search: {seeds: 2}
trial: {epochs: 2}
ablation:
  steps:
    balancing: {"</text><script>$x_$": {balancing: pcgrad}}
    rate: {huge: {optimizer: sgd, lr: 1e25, clip: null}}
    pooling: {max: {pooling: max}}
"""
PAPER = 680  # px of an A4 page between its margins
# Each plot's smallest text, in px as it is shown.
PLOTS = """
return Promise.all([...document.images].map(async (image) => {
  await image.decode();
  const svg = atob(image.currentSrc.split(",")[1]);
  const sizes = [...svg.matchAll(/font(?:-size)?: (?:700 )?([\\d.]+)px/g)].map((each) => +each[1]);
  const scale = image.width / +svg.match(/viewBox="0 0 ([\\d.]+)/)[1];
  return Math.min(...sizes) * scale;
}))
"""
CUT_OFF = """
return [...document.querySelectorAll(arguments[0])].map((table) => table.parentNode)
  .filter((box) => box.scrollWidth > box.clientWidth + 1 || box.scrollHeight > box.clientHeight + 1)
  .map((box) => box.ariaLabel)
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


def look(browser):
    """Opens the report, checks what every page must hold to, and returns its headings."""
    for width, media, whole in (
        (400, "screen", ".cards"),
        (PAPER, "print", "table"),
        (1280, "", ""),
    ):
        resize(browser, width, media)
        browser.get(Path("run/report.html").resolve().as_uri())
        assert browser.execute_script("return document.documentElement.scrollWidth") <= width
        assert min(browser.execute_script(PLOTS)) >= 10
        assert not whole or browser.execute_script(CUT_OFF, whole) == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert browser.get_log("browser") == []
    return texts(browser, "h2")


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map((each) => each.textContent)"
    return browser.execute_script(script, selector)


def plots(browser):
    return browser.execute_script("return [...document.images].map((each) => each.alt)")


def test_a_search(browser, sweep_file):
    file = sweep_file("space: {lr: [1e-2, 1e-3, 1e-4]}\nsearch: {method: grid, pruner: none}")
    history = OfflineSweep(file, "trial.epochs=2").train(report=True).history
    assert look(browser)[:3] == ["What won", "By how much", "Ranking"]
    winner = winner_of(history)
    assert texts(browser, "#ranking tbody tr:first-child td")[-2:] == [winner.config, winner.id]
    assert texts(browser, "#trials td:first-child") == list(history.trials)
    assert len(texts(browser, ".matrix")) == 2 and "residual" in plots(browser)[-1]
    assert f"{winner.best.dev['sts']:.4f}" in texts(browser, ".parts td")

    def scores():
        return texts(browser, "#ranking tbody td:nth-child(2)")

    ranked = scores()
    browser.find_elements("css selector", "#ranking th button")[1].send_keys(Keys.ENTER * 2)
    assert scores() == ranked[::-1] != ranked
    assert "constant guess" in texts(browser, "#ranking tfoot")[0]


def test_a_ladder_with_carry_and_tune(browser, sweep_file):
    history = mock_ladder(sweep_file(LADDER)).history
    assert main(["report", "run"]) == 0
    assert look(browser)[:3] == ["Findings", "Effects", "Ranking"]
    assert texts(browser, "#findings p")[0].startswith("mean pooling beats cls by 0.")
    assert texts(browser, "#effects td:nth-child(2)")[0] == "mean against cls"
    assert not any("loss" in each for each in plots(browser))  # a mock has none to draw
    assert texts(browser, "body")[0].count("no method sees a collapse") == 3  # with the two copies

    keys = ActionChains(browser)
    for _ in range(20):
        keys.send_keys(Keys.TAB).perform()
        if browser.switch_to.active_element.text == "As Markdown":
            break
    keys.send_keys(Keys.ENTER, Keys.TAB).perform()
    selected = browser.execute_script("return getSelection().toString()")
    assert selected.strip() == effects_table(history).markdown()


def test_a_run_with_folds(browser, sweep_file):
    study = "search: {folds: 2, seeds: 2}\nablation: {steps: {alone: {sst: {train_tasks: [sst]}}}}"
    sweep = OfflineSweep(sweep_file(study), "trial.epochs=1").train(report=True)
    look(browser)
    (page,) = texts(browser, "body")
    epochs = round_of(winner_of(sweep.history), sweep.history)
    trials = [sweep.history.trials[each.trial] for each in epochs]
    assert "2 seeds of 2 folds" in page and f"Trials {trials[0].id}, {trials[1].id}:" in page
    rows = len(sweep.plan.tasks["sst"].dev)
    assert f"sst, on {rows} dev rows" in texts(browser, "h3")
    matrix = browser.find_element("css selector", ".matrix tbody").text.splitlines()
    assert sum(int(cell) for line in matrix for cell in line.split()[1:]) == rows
    of_two_tasks = [each for each in plots(browser) if each.split()[1:-1] == ["against"]]
    assert not of_two_tasks  # one point is no trade-off


def test_a_run_with_failed_trials_and_hostile_text(browser, sweep_file, task_file):
    tasks = Path(shutil.copytree(task_file.parent, "tasks"))
    dev = tasks / "sample/sst-dev.tsv"
    header, *rows = dev.read_text().splitlines()
    dev.write_text("\n".join([header, *(f"{HOSTILE} {row}" for row in rows)]))
    sweep = OfflineSweep(sweep_file(FAILING), "tasks=tasks/small.yaml")

    def next_trial(take=sweep._next_trial):
        while (found := take()) and found.config.tasks["sst"].pooling == "max":
            sweep.coordinator.trial_broke(found.trial, "failed", f"ValueError: {HOSTILE}")
        return found

    with patch.object(sweep, "_next_trial", next_trial):
        sweep.train()
    shutil.rmtree(tasks)
    assert main(["report", "run"]) == 0
    assert {"Failed trials", "Gradient conflict", "Rows seen"} <= set(look(browser))
    assert browser.title == "run · mtsweep" and len(texts(browser, "script")) == 1
    assert any(HOSTILE in each for each in texts(browser, ".parts ~ .scroll td"))
    assert sorted(texts(browser, "#failures td:nth-child(4)")) == ["diverged"] * 2 + ["failed"] * 2
    findings = " ".join(texts(browser, "#findings p"))
    assert "2 of 2 seeds of the arm diverged" in findings
    assert re.search(r"max pooling has no result\. no seed has a result", findings)
