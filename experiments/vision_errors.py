"""The errors of vision models trained with and without visual randomization."""

from rfa.study import dactyl_tables, script

if __name__ == "__main__":
    script.publish_dactyl(__doc__, vision_errors=dactyl_tables.make_vision_errors_table)
