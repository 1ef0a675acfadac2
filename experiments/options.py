"""Each of the pretrained policy's departures from the paper, alone."""

from rfa.study import script, tables

if __name__ == "__main__":
    script.publish(__doc__, options=tables.options)
