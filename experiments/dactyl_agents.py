"""An LSTM against a feed-forward actor, and discrete against Gaussian actions."""

from functools import partial

from rfa.study import dactyl_tables, script

if __name__ == "__main__":
    variants = "all", "feed-forward", "gaussian"
    script.publish_dactyl(
        __doc__, agents=partial(dactyl_tables.make_held_out_table, variants=variants)
    )
