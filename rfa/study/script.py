"""The command line that every script in experiments/ shares."""

import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from rfa.command import Parser, report_errors
from rfa.config import BACKENDS, PRESETS
from rfa.errors import InputError
from rfa.files import write_atomically
from rfa.runtime import configure_runtime
from rfa.study.archive import Archive
from rfa.study.dactyl_records import SIZES, DactylStudy
from rfa.study.records import Shipped, Study
from rfa.tables import Table


def publish(doc: str | None, **outputs: Callable[[Study], Table | Figure]) -> None:
    """Make each output from the study that the command line names, and save it under its name."""

    def open_study(
        results: Path, preset: str, backend: str, seeds: list[int] | None, compute: bool
    ) -> Study:
        if preset != "shipped":
            return Study(results, preset, backend, seeds, compute)
        if seeds not in (None, [0]):
            raise InputError("--seeds does not apply to --preset shipped, which has one policy set")
        return Shipped(results, backend, compute)

    _publish(doc, open_study, [*PRESETS, "shipped"], "full", outputs)


def publish_dactyl(doc: str | None, **outputs: Callable[[DactylStudy], Table | Figure]) -> None:
    _publish(doc, DactylStudy, list(SIZES), "laptop", outputs)


def _publish(
    doc: str | None,
    open_study: Callable[..., Archive],
    presets: Sequence[str],
    default_preset: str,
    outputs: Mapping[str, Callable],
) -> None:
    parser = Parser(description=f"{doc} The same command resumes after an interruption.")
    parser.add_argument("--preset", choices=presets, help=f"(default: {default_preset})")
    parser.add_argument("--backend", default="auto", choices=BACKENDS, help="physics engine")
    parser.add_argument("--seeds", type=int, nargs="+", help="training seeds")
    parser.add_argument("--results", type=Path, help="directory of runs, records and tables")
    parser.add_argument("--recorded", action="store_true", help="use only the records that exist")
    parser.set_defaults(results=Path(sys.argv[0]).parent / "results", preset=default_preset)
    with report_errors():
        arguments = parser.parse_args()
        configure_runtime()
        study = open_study(
            arguments.results,
            arguments.preset,
            arguments.backend,
            arguments.seeds,
            not arguments.recorded,
        )
        output_directory, skipped_names = None, []
        for name, make_output in outputs.items():
            study.loaded_paths.clear()
            output = make_output(study)
            if not study.loaded_paths:
                skipped_names.append(name)
                continue
            output_directory = _get_output_directory(study)
            output_directory.mkdir(parents=True, exist_ok=True)
            if isinstance(output, Table):
                output.save(output_directory / name, overwrite=True)
                print(output.markdown())
            else:
                with write_atomically(output_directory / f"{name}.png") as temporary_path:
                    output.savefig(temporary_path, dpi=100)
        message = f"{study.root} has no records for {', '.join(skipped_names)}"
        if not output_directory:
            raise InputError(message)
        if skipped_names:
            print(f"Skipped: {message}", file=sys.stderr)
        print(f"Saved in {output_directory}")


def _get_output_directory(study: Archive) -> Path:
    """Tables of a subset of the stored seeds must not replace the tables of all of them."""
    if set(study.list_stored_seeds()) <= set(study.seeds):
        return study.root / "tables"
    return study.root / "tables" / f"seeds-{'-'.join(map(str, sorted(study.seeds)))}"
