"""The paper's ablations."""

from rfa.study import script, tables

if __name__ == "__main__":
    script.publish(__doc__, ablations=tables.ablations)
