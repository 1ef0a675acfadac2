"""Time series plots of episodes."""

from collections.abc import Mapping

from matplotlib.figure import Figure

from rfa.errors import InputError, require_known
from rfa.evaluation.episode import Trace
from rfa.evaluation.report import METHODS


def plot(traces: Mapping[str, Trace], joint: str | None = None) -> Figure:
    """Return a figure with a column per trace: one joint in rad, and the object's angle in degrees.

    The joint's panel has its nominal target, delivered target and measured position. The steps on
    which a fault is active are shaded.

    Args:
        traces: Traces of the rotation task, by name.
        joint: The joint's name. Default: the faulted joint, or else the hand's first.
    """
    if not traces:
        raise InputError("there is no trace to plot")
    if not all(isinstance(trace, Trace) for trace in traces.values()):
        raise InputError("plot takes traces of the rotation task only")
    figure = Figure(figsize=(4.5 * len(traces), 5), layout="constrained")
    columns = figure.subplots(2, len(traces), sharex=True, sharey="row", squeeze=False).T
    for (name, trace), (joint_axes, angle_axes) in zip(traces.items(), columns, strict=True):
        joints = trace.task.hand.joints
        joint_name = joint or (trace.failure.joint if trace.failure else joints[0])
        require_known("joint", joint_name, joints)
        for series in ("nominal", "delivered", "measured"):
            joint_axes.plot(
                trace.seconds, getattr(trace, series)[:, joints.index(joint_name)], label=series
            )
        angle_axes.plot(trace.seconds, trace.angle)
        for axes in (joint_axes, angle_axes):
            shade = {"color": "red", "alpha": 0.08, "transform": axes.get_xaxis_transform()}
            axes.fill_between(trace.seconds, 0, 1, where=trace.faulted, **shade)
        joint_axes.set_title(METHODS.get(name, name), parse_math=False)
        joint_axes.set_ylabel(f"{joint_name} (rad)", parse_math=False)
        angle_axes.set(xlabel="Seconds", ylabel="The object's angle (degrees)")
    columns[0, 0].legend()
    return figure
