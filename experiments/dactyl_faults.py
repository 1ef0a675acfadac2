"""Dactyl under the six command faults, before and after training a residual on it."""

from rfa.study import dactyl_tables, script

if __name__ == "__main__":
    script.publish_dactyl(__doc__, faults=dactyl_tables.make_faults_table)
