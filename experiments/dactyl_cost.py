"""The simulated time to reach each score, with and without randomization."""

from rfa.study import dactyl_tables, script

if __name__ == "__main__":
    script.publish_dactyl(
        __doc__, cost=dactyl_tables.make_cost_table, learning=dactyl_tables.plot_learning_curves
    )
