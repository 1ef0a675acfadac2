"""A linear probe of the policy's recurrent state for the block's size."""

from rfa.study import dactyl_tables, script

if __name__ == "__main__":
    script.publish_dactyl(__doc__, size_probe=dactyl_tables.make_size_probe_table)
