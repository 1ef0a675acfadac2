"""Error handling of the `rfa` command and the scripts: one line on stderr, no traceback."""

import argparse
import contextlib
import sys
from collections.abc import Iterator
from typing import NoReturn

from rfa.errors import HardwareError, InputError


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


@contextlib.contextmanager
def report_errors() -> Iterator[None]:
    try:
        yield
    except (InputError, HardwareError, OSError) as error:
        print(f"rfa: {' '.join(str(error).split())}", file=sys.stderr)
        sys.exit(2)
    except RuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        sys.exit("rfa: out of memory; use fewer environments or smaller networks")
    except KeyboardInterrupt as stop:
        print("rfa: interrupted", *stop.args, sep="; ", file=sys.stderr)
        sys.exit(130)
