"""A run as Python shows it: its verdicts and its ranking.

It does without rich, whose import draws from the caller's random generator.
"""

from dataclasses import dataclass
from html import escape

from mtmodel.common.printable import one_line, printable
from orchestrator.run.folder import RunFolder
from orchestrator.run.history import History
from orchestrator.run.ranking import rank_configs
from orchestrator.run.standing import winners_standing
from orchestrator.views.conclusions import conclusions, tally
from orchestrator.views.formats import place
from orchestrator.views.results import effects_table, footnotes, ranking_table, warnings
from orchestrator.views.text_table import TextTable

_RANKING_ROWS = 12


@dataclass(frozen=True)
class _Lines:
    lines: list[str]
    is_bold: bool = False


@dataclass(frozen=True)
class Summary:
    _parts: list[_Lines | TextTable]

    @staticmethod
    def of(folder: RunFolder, history: History) -> "Summary":
        title = _Lines([f"Run {place(folder.root)}"], is_bold=True)
        ranking = [each for each in rank_configs(history) if each.status != "tuning"]
        if not ranking:
            return Summary([title, _Lines(["There is nothing to rank yet."])])
        standing, more = winners_standing(folder, history), len(ranking) - _RANKING_ROWS
        parts = [
            title,
            _Lines(warnings(history, standing), is_bold=True),
            *_verdicts(history),
            ranking_table(ranking[:_RANKING_ROWS], history, standing),
            _Lines([*[f"... and {more:,} more"] * (more > 0), *footnotes(history, standing)]),
        ]
        return Summary([each for each in parts if isinstance(each, TextTable) or each.lines])

    def text(self) -> str:
        blocks = (e.aligned() if isinstance(e, TextTable) else e.lines for e in self._parts)
        return printable("\n\n".join(map("\n".join, blocks)))

    def html(self) -> str:
        blocks = (_table(e) if isinstance(e, TextTable) else _paragraph(e) for e in self._parts)
        # Or a notebook would typeset what stands between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(blocks)}</div>'


def _verdicts(history: History) -> list[_Lines | TextTable]:
    if not history.effects:
        return []
    found = [e.sentence + f" ({e.remarks})" * bool(e.remarks) for e in conclusions(history)]
    table = effects_table(history, with_notes=False)  # they are in the remarks
    return [_Lines([tally(history)], is_bold=True), _Lines(found), table, _Lines([table.caption])]


def _paragraph(part: _Lines) -> str:
    content = "<br>".join(escape(one_line(line)) for line in part.lines)
    return f"<p><b>{content}</b></p>" if part.is_bold else f"<p>{content}</p>"


def _table(table: TextTable) -> str:
    def row(cells: list[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(one_line(cell))}</{tag}>' for cell in cells)}</tr>"

    body = "".join(row(cells, "td") for cells in table.rows)
    return f"<table><thead>{row(table.header, 'th')}</thead><tbody>{body}</tbody></table>"
