"""Escape codes in users' names reach neither a terminal nor a model card."""

import io
import json
from pathlib import Path

import pytest
from offline import OfflineSweep
from rich.table import Table
from rich.text import Text

from mtmodel.common.printable import printable
from orchestrator.cli import main
from orchestrator.views.terminal.console import make_console

CODE, SHOWN = "\x1b[2J\x9b1m", r"\x1b[2J\x9b1m"


def test_only_what_a_terminal_acts_on_is_spelt_out():
    assert printable("a\x07\r\x7f\u202e\udcff") == r"a\x07\r\x7f\u202e\udcff"
    assert printable(plain := "é 漢\t👩\u200d👧\xa0\\\n") == plain


def test_the_console_escapes_text_wherever_it_stands():
    table = Table(CODE, box=None, min_width=60)
    table.add_row(Text(CODE))
    console = make_console(file := io.StringIO())
    for each in (CODE, Text(CODE), table):
        console.print(each)
    assert (file.getvalue().count(SHOWN), "\x1b" in file.getvalue()) == (4, False)


@pytest.mark.slow
def test_no_command_passes_them_on(sweep_file, bert, capfd):
    data = f"data{CODE}.csv"
    rows = "".join(f"film {n},{CODE}{'ab'[n % 2]}\n" for n in range(60))
    Path(data).write_text(f"text{CODE},label\n{rows}film,\n")
    Path("other.csv").write_text(f"{CODE},x\na,b\n")
    task = {"kind": "classification", "text": f"text{CODE}", "label": "label", "train": data}
    Path("own.yaml").write_text(json.dumps({"own": task}))
    steps = json.dumps({"steps": {"rate": {CODE: {"lr": 1e-9}}}})
    file = sweep_file(f"tasks: own.yaml\nsearch: {{seeds: 2}}\nablation: {steps}")
    OfflineSweep(file, "trial.epochs=1").train()
    card = Path("run/best/README.md").read_text()
    assert "x1b" in card and card == printable(card)
    for status, *command in [
        (0, "init", "new", data),
        (0, "check", "own.yaml", "--encoder", str(bert)),
        (0, "sweep", str(file), "--dry-run"),
        *((0, "results", "run", "--format", each) for each in ("text", "markdown", "latex")),
        (0, "predict", "run", data, "-o", f"{CODE}.csv"),
        (2, "predict", "run", "other.csv", "-o", "out.csv"),
        (2, "results", "run", data),
        (0, "export", "run", "-o", CODE),
        (2, "evaluate", "run", f"no{CODE}.csv"),
    ]:
        assert main(command) == status
        said = "".join(capfd.readouterr())
        assert "2J" in said and said == printable(said), command
    assert main(["evaluate", "run", data]) == 0
    with pytest.raises(SystemExit):
        main(["report", "run", data])
    said = "".join(capfd.readouterr())
    assert SHOWN in said and said == printable(said)
