"""RFA against the teacher trained for as many further steps, without faults."""

from rfa.study import script, tables

if __name__ == "__main__":
    script.publish(__doc__, control=tables.control)
