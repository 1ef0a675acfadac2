"""Linear probes of the residual's recurrent state for the fault."""

from rfa.study import figures, script, tables

if __name__ == "__main__":
    script.publish(__doc__, memory=tables.memory, probes=figures.memory)
