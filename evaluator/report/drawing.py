"""The look that all charts share, and their way into files."""

import io
import subprocess
import sys
import textwrap
from functools import cache
from pathlib import Path
from typing import TypeAlias

import altair as alt
import psutil

from evaluator.errors import InputError, RunError

Chart: TypeAlias = alt.TopLevelMixin
Drawn = tuple[str, str, Chart | None]  # a name that is fit for a file, a caption, and the chart if there is one

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness. Marks differ in shape too.
COLOURS = ["#000000", "#E69F00", "#56B4E9", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#999999"]
BLUE = COLOURS[3]
SHAPES = ["circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "triangle-left", "triangle-right"]
FORMATS = ("svg", "png", "pdf")
TITLE_WIDTH = 70  # characters
TRIAL = """
import resource, sys, vl_convert
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_AS, (int(sys.argv[1]),) * 2)
vl_convert.vegalite_to_svg({"mark": "point"})
"""


def styled(chart: Chart) -> Chart:
    return (
        chart.configure(font="Helvetica, Arial, sans-serif", background="white", padding=12)
        .configure_range(category=COLOURS, symbol=SHAPES)
        .configure_view(stroke=None)
        .configure_axis(gridColor="#eeeeee", labelFontSize=11, titleFontSize=12, labelLimit=420)
        .configure_header(labelFontSize=12, labelFontWeight="bold", labelLimit=420)
        .configure_legend(labelFontSize=11, labelLimit=420, orient="bottom", title=None, columns=4)
        .configure_title(anchor="start", fontSize=14)
    )


def panel_width(panels: int) -> int:
    """Panels share the width of a page, three to a line at most."""
    return {1: 440, 2: 340}.get(panels, 230)


def titled(chart: Chart, subtitle: str) -> Chart:
    """Break the title into lines, so that it is no wider than its chart."""
    lines = [textwrap.wrap(text, TITLE_WIDTH) for text in (chart.title, subtitle)]
    return chart.properties(title={"text": lines[0], "subtitle": lines[1]})


def image_format(path: str | Path) -> str:
    if (suffix := Path(path).suffix.lower()[1:]) not in FORMATS:
        raise InputError(f"{path} must end in .svg, .png or .pdf")
    return suffix


@cache
def obstacle() -> str | None:
    """Say why no figure can be drawn, if none can.

    vl-convert's JavaScript engine reserves far more address space than it uses, and kills the process if that is
    refused. So under a limit, another process tries first, with the room that is left in this one.
    """
    if sys.platform != "linux":
        return None
    process = psutil.Process()
    if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) == psutil.RLIM_INFINITY:
        return None
    room = max(0, limit - process.memory_info().vms)
    if subprocess.run([sys.executable, "-P", "-c", TRIAL, str(room)], capture_output=True).returncode == 0:
        return None
    return (
        f"figures cannot be drawn within this limit of {limit / 2**30:.1f} GiB on virtual memory (ulimit -v). "
        "`bias-eval report` draws them from the stored run once that is lifted"
    )


def render(chart: Chart, format: str) -> bytes:
    if why := obstacle():
        raise RunError(why)
    buffer = io.StringIO() if format == "svg" else io.BytesIO()
    with alt.data_transformers.disable_max_rows():
        styled(chart).save(buffer, format=format, scale_factor=2 if format == "png" else 1)
    content = buffer.getvalue()
    return content.encode() if isinstance(content, str) else content
