"""Each group of randomization left out in turn, scored in a held-out simulation."""

from functools import partial

from rfa.study import dactyl_tables, script

if __name__ == "__main__":
    variants = "all", "none", "no-physics", "no-observation-noise", "no-unmodelled"
    script.publish_dactyl(
        __doc__, randomization=partial(dactyl_tables.make_held_out_table, variants=variants)
    )
