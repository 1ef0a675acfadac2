"""Which fingers touch the block, and how often each grasp occurs."""

from rfa.study import dactyl_tables, script

if __name__ == "__main__":
    script.publish_dactyl(
        __doc__, touches=dactyl_tables.make_touches_table, grasps=dactyl_tables.make_grasps_table
    )
