"""Dactyl's two policies, without randomization, with each group alone, and with all."""

from rfa.study import dactyl_tables, script

if __name__ == "__main__":
    script.publish_dactyl(__doc__, main=dactyl_tables.make_main_table)
