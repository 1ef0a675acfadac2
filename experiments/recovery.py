"""Rates before, during and after a fault that ends."""

from rfa.study import script, tables

if __name__ == "__main__":
    script.publish(__doc__, recovery=tables.recovery)
