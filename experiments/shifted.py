"""Other severities, friction, cubes and sensor noise."""

from functools import partial

from rfa.study import script, tables

if __name__ == "__main__":
    script.publish(__doc__, shifted=partial(tables.suites, names=tables.SHIFTS))
