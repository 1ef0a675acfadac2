"""The paper's main table, and the paired differences between its methods."""

from rfa.study import script, tables

if __name__ == "__main__":
    script.publish(__doc__, main=tables.main, comparison=tables.comparison)
