"""Success by mode, finger and severity, and the sampler's weights."""

from functools import partial

from rfa.study import figures, script, tables

if __name__ == "__main__":
    script.publish(
        __doc__,
        modes=partial(tables.success_by, column="mode"),
        severities=partial(tables.success_by, column="severity"),
        heat_map=figures.heat_map,
        severity=figures.severity,
        sampler_weights=figures.sampler_weights,
    )
