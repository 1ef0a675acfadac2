"""Policies driven by vision, trained with and without observation noise."""

from rfa.study import dactyl_tables, script

if __name__ == "__main__":
    script.publish_dactyl(__doc__, driving=dactyl_tables.make_driving_table)
