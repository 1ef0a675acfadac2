"""A table of text, as Markdown, CSV and LaTeX. In each, a cell stays plain text."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rfa.errors import InputError
from rfa.files import save_file

MISSING = "-"
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"±": r"$\pm$", "α": r"$\alpha$", "<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "]": "{]}"}
    | {"*": "{*}", "\n": " ", "\r": " ", "\f": " "}
)
_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@\uff0b\uff0d\uff1d\uff20]")
# The signed values that tables print, which a spreadsheet cannot evaluate as an expression.
_SIGNED_NUMBER = re.compile(r"-|[-+]\d[\d,]*(\.\d+)?%?( ± [\d.,]+| \[[-+\d., ]+\])?")
_MARKDOWN_SYNTAX = re.compile(
    r"[|<*\\`~$]|(?<=\])\(|&(?=#?\w+;)"
    r"|(?<![^\W_])_|_(?![^\W_])"  # an underscore inside a word is not emphasis
    r"|:(?=//)|(?<=www)\.|(?<=\w)@(?=[\w-]+\.)"  # automatic links
)
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


@dataclass(frozen=True)
class Table:
    """Cells of text, which `markdown()`, `csv()` and `latex()` escape for their formats.

    Attributes:
        header: The column titles.
        rows: One list of cells per row.
        caption: Text below the table.
    """

    header: list[str]
    rows: list[list[str]]
    caption: str = ""

    @classmethod
    def from_dataframe(cls, frame: Any, caption: str = "", digits: int = 2) -> Table:
        """Return a pandas DataFrame's columns as text.

        Args:
            frame: Such as the result of `summarize`. Its index is omitted.
            caption: The table's caption.
            digits: Decimals of each float.
        """

        def format_cell(value: Any) -> str:
            return (
                MISSING
                if value is None
                else format_number(value, digits)
                if isinstance(value, float)
                else str(value)
            )

        rows = frame.astype(object).where(frame.notna(), None).to_numpy()
        return cls(
            list(map(str, frame.columns)), [list(map(format_cell, row)) for row in rows], caption
        )

    def markdown(self) -> str:
        """Padded, so that it reads as well in a terminal."""
        cells = [list(map(_escape_markdown, row)) for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        cells.insert(1, ["-" * width for width in widths])
        lines = [f"| {' | '.join(map(str.ljust, row, widths, strict=True))} |" for row in cells]
        caption = re.sub(r"^[-+#>\[]", r"\\\g<0>", _escape_markdown(self.caption.strip()))
        return "\n".join([*lines, "", caption]).rstrip() + "\n"

    _repr_markdown_ = markdown  # how a notebook shows it

    def csv(self) -> str:
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        for row in (self.header, *self.rows):
            writer.writerow(map(_escape_formula, row))
        return text.getvalue()

    def latex(self) -> str:
        """A `table` environment, which needs the booktabs package."""
        header, *rows = (
            " & ".join(cell.translate(_LATEX) for cell in row) + r" \\"
            for row in (self.header, *self.rows)
        )
        lines = [
            r"\begin{table}",
            rf"\caption{{{self.caption.translate(_LATEX)}}}",
            rf"\begin{{tabular}}{{{'l' * len(self.header)}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"

    def save(self, stem: str | Path, overwrite: bool = False) -> None:
        """Write `stem` with each of the suffixes .md, .csv and .tex appended.

        An existing file with different content raises `InputError`, unless `overwrite` is true.
        """
        texts = {".md": self.markdown(), ".csv": self.csv(), ".tex": self.latex()}
        stem = Path(stem).expanduser()
        name = stem.stem if stem.suffix in texts else stem.name
        files = {stem.with_name(name + suffix): text.encode() for suffix, text in texts.items()}
        for path, content in files.items():  # before any write, so that the three files agree
            if not overwrite and path.exists() and path.read_bytes() != content:
                raise InputError(
                    f"{path} exists already with different content; choose another name,"
                    " or pass overwrite=True"
                )
        for path, content in files.items():
            save_file(path, content, overwrite=True)


def _escape_markdown(text: str) -> str:
    text = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", text)
    return _CONTROL_CHARACTER.sub(lambda match: f"&#{ord(match[0])};", text)


def _escape_formula(text: str) -> str:
    return "'" + text if _FORMULA.match(text) and not _SIGNED_NUMBER.fullmatch(text) else text


def format_number(value: float | None, digits: int = 1) -> str:
    return MISSING if value is None or value != value else f"{value:,.{digits}f}"
