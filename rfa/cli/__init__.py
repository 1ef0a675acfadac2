"""The `rfa` command."""

from collections.abc import Sequence

from rfa.cli.parser import make_parser
from rfa.command import report_errors


def main(argv: Sequence[str] | None = None) -> None:
    with report_errors():
        arguments = vars(make_parser().parse_args(argv))
        arguments.pop("command")(**arguments)
