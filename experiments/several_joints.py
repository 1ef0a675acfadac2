"""Two and three faulted joints at once."""

from functools import partial

from rfa.study import script, tables

if __name__ == "__main__":
    script.publish(
        __doc__, several_joints=partial(tables.suites, names=("two-joints", "three-joints"))
    )
