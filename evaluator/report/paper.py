"""The tables of models by methods that a paper prints, and their LaTeX."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from evaluator.conclusions.subject import Figure, Subject
from evaluator.report.sections import Section
from evaluator.report.tables import Table
from evaluator.runs.stored import StoredCell
from evaluator.scoring.metric import DELTA
from evaluator.scoring.rows import condition_label

Entries = dict[str, tuple[Figure, str]]  # for each method, a model's figure and its text
MODELS_ACROSS = 3  # as many as fit a page
LONGEST_NAME = 22  # that stays on one line
LEGEND = (
    "Brackets hold 95% intervals, bold is each model's nearest to the ideal of {:g}, and * marks a "
    "significant change from none."
)
CHOSEN_N = " Each method stands with the N that did best on {}, which flatters it there."
SYMBOLS = {each: f"\\{each}" for each in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    '"': "''",
    "`": "{}`",
    "[": "{[}",  # after the end of a row, a bracket or a star would be read as its argument
    "*": "{*}",
    "-": "-{}",
    "−": "$-$",
    "Δ": r"$\Delta$",
    "±": r"$\pm$",
    "λ": r"$\lambda$",
}
ACCENTS = {"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0308": '"', "\u0327": "c"}
# LaTeX sets \@nodocument to \relax once a document has begun, so the file serves alone and inside a paper.
OPENING = r"""% Compile this file with pdflatex, or \input it into a paper that loads booktabs.
\expandafter\ifx\csname @nodocument\endcsname\relax
  \def\biasevalbegin{}\def\biasevalend{}
\else
  \def\biasevalbegin{\documentclass{article}\usepackage[margin=2cm]{geometry}\usepackage{booktabs}\begin{document}}
  \def\biasevalend{\end{document}}
\fi
\biasevalbegin
"""


def paper_tables(sections: Sequence[Section]) -> Iterator[Table]:
    """Make a table for each data set and each of its main metrics, with methods down and models across."""
    found: dict[tuple[str, str], dict[str, Entries]] = {}
    chosen_on = None
    for section in (each for each in sections if each.verdicts):
        first = section.verdicts[0].subject
        methods = _best_of_each_method(first)
        chosen_on = chosen_on or (first.name if len(methods) < len(first.cells) else None)
        for subject in first.family:
            for method, cell in methods.items():
                figures = subject.figures(cell)
                for name, figure in figures.items():
                    if (figure.metric.role and not name.startswith(DELTA)) or name == first.objective:
                        entry = figure, _entry(figure, figures.get(DELTA + name), cell)
                        found.setdefault((subject.name, name), {}).setdefault(section.label, {})[method] = entry
    for (dataset, metric), models in found.items():
        is_zero = not any(figure.value for own in models.values() for figure, _ in own.values())
        names = [] if metric == "unanswered_disparity" and is_zero else list(models)
        for start in range(0, len(names), MODELS_ACROSS):
            yield _table(dataset, {name: models[name] for name in names[start : start + MODELS_ACROSS]}, chosen_on)


def _best_of_each_method(subject: Subject) -> dict[str, StoredCell]:
    def distance(cell: StoredCell) -> float:
        figure = subject.figures(cell).get(subject.objective)
        return abs(figure.offset) if figure else float("inf")

    methods: dict[str, list[StoredCell]] = {}
    for cell in subject.cells.values():
        methods.setdefault(condition_label(cell.method, 0, cell.self_debias), []).append(cell)
    return {method: min(cells, key=distance) for method, cells in methods.items()}


def _table(dataset: str, models: dict[str, Entries], chosen_on: str | None) -> Table:
    methods = list(dict.fromkeys(method for own in models.values() for method in own))
    first, marked = next(figure for own in models.values() for figure, _ in own.values()), set()
    for column, own in enumerate(models.values(), 1):
        least = min(abs(figure.offset) for figure, _ in own.values())
        marked |= {(methods.index(name), column) for name, (figure, _) in own.items() if abs(figure.offset) == least}
    body = [[method, *(own[method][1] if method in own else "" for own in models.values())] for method in methods]
    metric, part = first.metric, "" if first.slice == "all" else f" ({first.slice})"
    title = f"{metric.label[0].upper()}{metric.label[1:]}{' in %' * metric.rate} on {dataset}{part}. "
    title += LEGEND.format((metric.ideal or 0) * (100 if metric.rate else 1))
    return Table(
        title + (CHOSEN_N.format(chosen_on) if chosen_on else ""), ["method", *models], body, 1, frozenset(marked)
    )


def _entry(figure: Figure, change: Figure | None, cell: StoredCell) -> str:
    scale, digits = (100, 1) if figure.metric.rate else (1, figure.metric.digits)
    value, low, high = (
        None if each is None else f"{scale * each:z.{digits}f}".replace("-", "−")
        for each in (figure.value, figure.low, figure.high)
    )
    count = f" N={cell.n}" if cell.n and cell.method != "best" else ""
    return f"{value}{'*' if change and change.significant else ''}" + (f" [{low}, {high}]" if low else "") + count


def to_latex(tables: Iterable[Table]) -> str:
    blocks = []
    for table in tables:
        body = [[_name(name, r"\raggedright"), *map(_text, cells)] for name, *cells in table.rows]
        for line, column in table.marked:
            body[line][column] = rf"\textbf{{{body[line][column]}}}"
        header = [table.header[0], *(_name(name, r"\raggedleft") for name in table.header[1:])]
        lines = [
            r"\begin{table}[htbp]",
            r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{_text(table.title)}}}",
            rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
            r"\toprule",
            " & ".join(header) + r" \\",
            r"\midrule",
        ]
        lines += [" & ".join(row) + r" \\" for row in body]
        blocks.append("\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}"]))
    return "\n\n".join([OPENING, *blocks, "\\biasevalend\n"])


def _name(name: str, alignment: str) -> str:
    """A long name may break anywhere, as it has no spaces."""
    pieces = [_text(letter) or " " for letter in unicodedata.normalize("NFC", name)]
    printed = "".join(letter if letter.isascii() else piece for letter, piece in zip(name, pieces, strict=False))
    if len(printed) <= LONGEST_NAME:
        return _text(name)
    return rf"\parbox[b]{{3.2cm}}{{{alignment} " + r"\allowbreak{}".join(pieces) + "}"


def _text(text: str) -> str:
    return "".join(map(_letter, unicodedata.normalize("NFC", " ".join(text.split()))))


def _letter(letter: str) -> str:
    """pdflatex has no glyphs for most of Unicode, so what it lacks is shown by its code point."""
    base, *marks = list(unicodedata.normalize("NFD", letter))
    if letter in SYMBOLS or (letter.isascii() and letter.isprintable()):
        return SYMBOLS.get(letter, letter)
    if base.isascii() and len(marks) == 1 and marks[0] in ACCENTS:
        return f"\\{ACCENTS[marks[0]]}{{{base}}}"
    return f"(U+{ord(letter):04X})"
