"""`rfa report`, on logs and angle files as trackers and spreadsheets save them."""

import numpy as np
import pytest

import rfa
from rfa.cli import main
from rfa.hardware.log import open_log_writer

SECONDS = np.arange(301) / 10
EXPECTED = ["60.0", "20.0", "40.0"]  # unequal, so that a shifted or blurred interval is detected


def compute_angle(seconds):
    return np.interp(seconds, [0, 10, 20, 30], [0, 600, 800, 1200])


def format_rows(header, format_row, seconds=SECONDS):
    """`format_row` takes a time in seconds and the cumulative angle in degrees."""
    return header + "".join(f"{format_row(t, compute_angle(t))}\n" for t in seconds)


def use_decimal_commas(text):
    return text.replace(",", ";").replace(".", ",")


def format_plain(t, angle):
    return f"{t:.1f},{angle:.1f}"


@pytest.fixture(scope="module")
def log_path(tmp_path_factory):
    path, rng = tmp_path_factory.mktemp("log") / "trial.csv", np.random.default_rng(0)
    with open_log_writer(path, rfa.Failure("bias", "if_rot")) as write_row:
        for step in range(31):
            interval = ("pre-fault", "fault-active", "recovery")[min(step // 10, 2)]
            write_row(float(step), interval, *rng.uniform(-1, 2, (4, 16)).round(3))
    return path


@pytest.fixture
def get_rates(log_path, tmp_path):
    def get_rates(content, **options):
        path = tmp_path / "angles.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return [row[-1] for row in rfa.report(log_path, path, **options).rows]

    return get_rates


def test_report_matches_manual_calculation(tmp_path):
    with open_log_writer(path := tmp_path / "trial.csv", rfa.Failure("bias", "if_rot")) as write:
        for step, interval in enumerate(["pre-fault"] * 2 + ["fault-active"] * 3):
            bias = 0.3 * (np.arange(16) == 1) * (interval != "pre-fault")
            write(step, interval, np.zeros(16), bias, np.full(16, 0.1), np.zeros(16))
    with path.open("a") as file:
        file.write("1,bias,if_rot,0.5,1,5,fault-active,0.0")
    (tmp_path / "angles.csv").write_text("0,0\n2,50\n2.5,60\n")
    assert rfa.report(path, tmp_path / "angles.csv").rows == [
        ["pre-fault", "0.0 to 2.0", "0.000", "0.100", "0.100", "0.100", "25.0"],
        ["fault-active", "2.0 to 4.0", "0.300", "0.200", "0.100", "0.100", "-"],
    ]
    with pytest.raises(rfa.InputError, match="not the log"):
        rfa.report(tmp_path / "angles.csv")


PLAIN = format_rows("time,angle\n", format_plain)
RADIANS = format_rows("", lambda t, a: f"{1000 * t:.0f},{np.radians(a):.5f}")
VALID_FILES = {
    "no header": format_rows("", format_plain),
    "BOM, CRLF and empty rows": "\ufeff" + PLAIN.replace("\n", "\r\n") + ",\r\n\r\n",
    "trailing empty columns": PLAIN.replace("\n", ",,\n"),
    "spaces": format_rows("time angle\n", lambda t, a: f"{t:6.1f} {a:8.1f}"),
    "savetxt": format_rows("# time angle\n", lambda t, a: f"{t:.18e} {a:.18e}"),
    "metadata": "Cube turns\nResolution,1920,1080\nExposure,5 ms\n\n" + PLAIN,
    "summary rows": PLAIN + "Mean,600\n4515,180600,Total\n",
    "quoted notes": format_rows("time,angle,note\n", lambda t, a: f'{t},{a},"a; b"'),
    "descending": format_rows("time,angle\n", format_plain, SECONDS[::-1]),
    "duplicate rows": format_rows("time,angle\n", format_plain, SECONDS.repeat(2)),
    "German Excel": "sep=;\n"
    + use_decimal_commas(format_rows("Zeit (s),Winkel (°)\n", format_plain)),
    "German thousands": format_rows(
        "Zeit [ms];Winkel\n", lambda t, a: f"{1000 * t:,.0f};{a:,.0f}".replace(",", ".")
    ),
    "French thousands": format_rows(
        "Temps;Angle\n",
        lambda t, a: f"{t:.1f};{a:,.1f}".replace(",", "\u202f").replace(".", ","),
    ),
    "English thousands": format_rows("time,angle\n", lambda t, a: f'{t:.1f},"{a:,.0f}"'),
    "quoted decimal commas": format_rows(
        "time, angle\n", lambda t, a: f'"{t:.3f}", "{a:.3f}"'.replace(".", ",")
    ),
    "Tracker": format_rows(
        "mass A\nt\tx\ty\tθ\tω\n", lambda t, a: f"{t:E}\t1\t2\t{(a + 180) % 360 - 180:E}\t3"
    ),
    "Kinovea": format_rows('"Time (ms)";"Angle 1"\n', lambda t, a: f"{1000 * t:.0f};{a % 360:.0f}"),
    "velocity column": format_rows(
        "frame,t / s,angle,angle rate (rad/s)\n",
        lambda t, a: f"{10 * t:.0f},{format_plain(t, a)},1",
    ),
    "units in cells": format_rows("", lambda t, a: f"{1000 * t:.0f} ms,{a:.1f}°"),
    "units row": "time,angle\n[ms],[rad]\n" + RADIANS,
    "angle first": format_rows("angle,time\ndeg,s\n", lambda t, a: f"{a:.1f},{t:.1f}"),
    "camel case": "frameTimeMs,angleRad\n" + RADIANS,
    "upper case": "TIMEMS,ANGLERAD\n" + RADIANS,
    "note below header": "time (ms),angle (rad)\ncamera 1,cube's top\n" + RADIANS,
    "microseconds": format_rows("t (µs),yaw\n", lambda t, a: f"{1e6 * t:.0f},{a:.1f}"),
    "minutes and turns": format_rows("time_min,turns\n", lambda t, a: f"{t / 60},{a / 360}"),
    "index and clock": format_rows(
        ",time,angle\n", lambda t, a: f"{10 * t:.0f},00:00:{t:04.1f},{a}"
    ),
    "timestamps": format_rows("timestamp,angle\n", lambda t, a: f"2026-03-01T14:05:{t:04.1f}Z,{a}"),
    "German timestamps": format_rows(
        "Zeit;Winkel\n", lambda t, a: "01.03.2026 " + use_decimal_commas(f"14:05:{t:04.1f},{a}")
    ),
    "error cells": PLAIN.replace("5.0,300.0", "5.0,#N/A").replace("25.0,1000.0", "25.0,"),
    "lost turn count": format_rows("", lambda t, a: format_plain(t, a - 360 * (t > 25))),
    "cumulative every 5 s": format_rows("", format_plain, SECONDS[::50]),
    "cumulative every 10 s": format_rows("", format_plain, SECONDS[::100]),
    "wrapped every 2 s": format_rows("", lambda t, a: format_plain(t, a % 360), SECONDS[::20]),
    "wrapped at 180": format_rows("", lambda t, a: format_plain(t, a % 180)),
    "wrapped at 90": format_rows("", lambda t, a: format_plain(t, a % 90 - 90)),
    "wrapped radians": format_rows("t,θ (rad)\n", lambda t, a: f"{t},{np.radians(a % 360)}"),
}


@pytest.mark.parametrize("name", VALID_FILES)
def test_unambiguous_file_gives_true_rates(get_rates, name):
    assert get_rates(VALID_FILES[name]) == EXPECTED


def test_clockwise_rotation_gives_negative_rates(get_rates):
    content = format_rows("", lambda t, a: format_plain(t, -a % 360))
    assert get_rates(content) == [f"-{rate}" for rate in EXPECTED]


@pytest.mark.parametrize("period", [np.inf, 360, 90])
@pytest.mark.parametrize("has_blank_rows", [False, True])
@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        (2, 2.9, EXPECTED),
        (2, 3.9, EXPECTED),
        (12, 16, ["60.0", "-", "40.0"]),
        (9, 21, ["60.0", "-", "40.0"]),
        (7, 31, ["-", "-", "-"]),
    ],
)
def test_interval_needs_80_percent_coverage(
    get_rates, period, has_blank_rows, start, end, expected
):
    def format_row(t, angle):
        return f"{t:.1f}," if start < t < end else format_plain(t, angle % period)

    seconds = [t for t in SECONDS if has_blank_rows or not start < t < end]
    assert get_rates(format_rows("time,angle\n", format_row, seconds)) == expected


def test_rows_that_span_several_intervals_give_no_rate(get_rates):
    assert get_rates("0,0\n15,700\n30,1200\n") == ["-", "-", "-"]


AMBIGUOUS_FILES = {
    "three unnamed columns": (
        format_rows("", lambda t, a: f"7,{a},{t}"),
        {"time_column": 3, "angle_column": 2},
    ),
    "two angles": (
        format_rows("t,θr,θ\n", lambda t, a: f"{t},5,{a}"),
        {"angle_column": "θ"},
    ),
    "frames": (
        format_rows("frame,angle\n", lambda t, a: f"{10 * t:.0f},{a}"),
        {"time_unit": "10fps"},
    ),
    "timecodes": (
        format_rows("time,angle\n", lambda t, a: f"00:00:{int(t):02}:{t % 1 * 10:02.0f},{a}"),
        {"time_unit": "10fps"},
    ),
    "unit in title": ("Angles in radians\ntime_ms,angle\n" + RADIANS, {"angle_unit": "rad"}),
    "wrapped radians": (
        format_rows("", lambda t, a: f"{t},{np.radians(a % 360)}"),
        {"angle_unit": "rad"},
    ),
    "cumulative radians": ("time_ms,angle\n" + RADIANS, {"angle_unit": "rad"}),
    "milliseconds": ("time,angle (rad)\n" + RADIANS, {"time_unit": "ms"}),
    "sparse and wrapped": (
        format_rows("", lambda t, a: f"{t},{a % 180}", np.arange(0, 30.1, 10 / 7)),
        {"wrap_period": 180},
    ),
    "three decimals": (
        format_rows("", lambda t, a: f"{t:.0f};{a % 360 + 1:.3f}".replace(".", ","), SECONDS[::10]),
        {"decimal": ","},
    ),
    "time of day": (
        format_rows("", lambda t, a: f"14:05:{t + 7:04.1f},{a}"),
        {"offset": "14:05:07"},
    ),
    "Unix time": (format_rows("", lambda t, a: f"{1.7e9 + t},{a}"), {"offset": 1.7e9}),
}


@pytest.mark.parametrize("name", AMBIGUOUS_FILES)
def test_ambiguous_file_error_names_option_that_resolves_it(
    get_rates, log_path, tmp_path, capsys, name
):
    content, options = AMBIGUOUS_FILES[name]
    flags = {f"--{option.replace('_', '-')}": str(value) for option, value in options.items()}
    with pytest.raises(rfa.InputError, match=".*".join(flags)):
        get_rates(content)
    assert get_rates(content, **options) == EXPECTED
    arguments = [f"{flag}={value}" for flag, value in flags.items()]
    main(["report", str(log_path), "--angles", str(tmp_path / "angles.csv"), *arguments])
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("|")]
    assert [line.split("|")[-2].strip() for line in lines[2:]] == EXPECTED


@pytest.mark.parametrize("offset", [5, "5", "2026-03-01 13:05:05Z"])
def test_offset_in_timestamped_file(get_rates, offset):
    content = format_rows(
        "", lambda t, a: f"2026-03-01T14:05:{t + 5:04.1f}+01:00,{a}", np.arange(-50, 301) / 10
    )
    assert get_rates(content, offset=offset) == EXPECTED


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"", {}, "no rows"),
        (b"PK\x03\x04 a workbook", {}, "no rows"),
        ("Zeit;Winkel (°)\n0;0\n1;5\n".encode("cp1252"), {}, "not UTF-8"),
        ("1,2\n0,3\n", {}, "must rise .* row 2"),
        ("time,angle\n0,0,0,0\n0,5,30,0\n", {}, "row 2 has more cells"),
        (",time,angle\n0,,0\n1,,6\n", {}, "no rows have a time"),
        ("0,0\n5,300\n10,240\n15,180\n20,120\n25,60\n30,0\n", {}, "--wrap-period"),
        (PLAIN, {"wrap_period": 90}, "span 1200 degrees"),
        (PLAIN, {"angle_column": "yaw"}, "'yaw' is not a column"),
        (PLAIN, {"angle_unit": "furlongs"}, "unknown angle unit"),
        (PLAIN, {"offset": "soon"}, "--offset must be"),
        (VALID_FILES["index and clock"], {"time_unit": "ms"}, "does not apply to clock times"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_angles_are_rejected(get_rates, content, options, message):
    with pytest.raises(rfa.InputError, match=message):
        get_rates(content, **options)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace(",", ";"),
        lambda text: "\ufeff" + text.replace(",", "\t").replace("\n", "\t\r\n"),
        lambda text: "sep=;\n" + use_decimal_commas(text) + ";;;\n",
        lambda text: "Trial 3\n\n" + text.replace("\n1,", "\n1.0,") + "Total,,,,,465\n",
        lambda text: "\n".join(",".join(row.split(",")[::-1]) for row in text.upper().split()),
    ],
)
def test_resaved_log_gives_same_report(log_path, resave, tmp_path):
    (tmp_path / "trial.csv").write_bytes(resave(log_path.read_text()).encode())
    assert rfa.report(tmp_path / "trial.csv").markdown() == rfa.report(log_path).markdown()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",5.0,pre-fault", ",#REF!,pre-fault", "invalid seconds in row 7"),
        (",if_rot,", ",elbow,", "invalid joint in row 2"),
        ("measured_th_ipl", "other", "no column measured_th_ipl"),
        ("\n1,", "\n2,", "format version 2"),
    ],
)
def test_damaged_log_is_rejected(log_path, old, new, message, tmp_path):
    (tmp_path / "trial.csv").write_text(log_path.read_text().replace(old, new))
    with pytest.raises(rfa.InputError, match=message):
        rfa.report(tmp_path / "trial.csv")
