"""Runs Qt in a subprocess, because Qt aborts the process if it cannot start."""

import gc
import logging
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from phyloem.errors import PhyloemError

if TYPE_CHECKING:
    from phyloem.figures.chart import Chart

STARTED_MARKER = b"Qt started\n"


def create_qt_error(cause: object) -> PhyloemError:
    return PhyloemError(
        f"Cannot draw the tree: Qt did not load ({cause}). On Debian or Ubuntu, run `apt install libgl1 libglib2.0-0 "
        "libfontconfig1`; if PyQt5 is missing, `pip install PyQt5` (on Linux Arm, `conda install pyqt`). "
        "`phyloem draw` then draws a saved fit without fitting again."
    )


def render_chart(build_chart: Callable[[], "Chart"], file_format: str, dpi: float | None = None) -> bytes:
    """Return the figure as an "svg", "pdf" or "png" file. `build_chart` runs while the subprocess loads Qt."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    # A desktop theme plug-in would connect to the display.
    environment |= {"QT_QPA_PLATFORM": "offscreen", "QT_QPA_PLATFORMTHEME": "", "QT_STYLE_OVERRIDE": ""}
    command = [sys.executable, "-P", "-W", "ignore", "-m", __name__]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment) as process:
        try:
            output, errors = process.communicate(pickle.dumps((build_chart(), file_format, dpi)))
        except BaseException:
            process.kill()
            raise
    _, started, response = output.partition(STARTED_MARKER)
    if process.returncode:
        lines = errors.decode(errors="replace").strip().splitlines() or [f"exit status {process.returncode}"]
        if not started:
            raise create_qt_error(lines[-1])
        raise PhyloemError(f"Qt failed while drawing the tree ({lines[-1]}). Try a circular `layout`, or SVG.")
    content, log_records = pickle.loads(response)
    if isinstance(content, PhyloemError):
        raise content
    for level, message in log_records:
        logging.getLogger("phyloem").log(level, message)
    return content


def _serve_request() -> None:
    gc.disable()  # nearly every object lives until the process exits
    # ete3 imports scipy.stats optionally, and that takes two thirds of its import time.
    sys.modules["scipy.stats"] = None  # type: ignore[assignment]
    from phyloem.figures.canvas import start_qt
    from phyloem.figures.page import Page

    start_qt(offscreen=True)
    os.write(sys.stdout.fileno(), STARTED_MARKER)
    chart, *settings = pickle.load(sys.stdin.buffer)
    response: tuple[bytes | PhyloemError, list[tuple[int, str]]]
    try:
        page = Page(chart)
        response = page.export_figure(*settings), page.log_records
    except PhyloemError as error:
        response = error, []
    sys.stdout.buffer.write(pickle.dumps(response))
    sys.stdout.flush()
    os._exit(0)  # destroying a large scene is slow, and can crash


if __name__ == "__main__":
    _serve_request()
