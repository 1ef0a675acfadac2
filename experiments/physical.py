"""Faults in the simulator's model: torque loss, friction, backlash and encoder offset."""

from functools import partial

from rfa.study import script, tables

if __name__ == "__main__":
    script.publish(__doc__, physical=partial(tables.success_by, column="mode", suite="physical"))
