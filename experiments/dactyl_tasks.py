"""The locked wrist and the prism, each fine-tuned from the block's policy."""

from rfa.study import dactyl_tables, script

if __name__ == "__main__":
    script.publish_dactyl(__doc__, tasks=dactyl_tables.make_tasks_table)
