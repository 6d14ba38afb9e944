"""Time `phyloem draw` against ete3's plain rendering and an older checkout, and time the opening of a report.

python benchmarks/drawing.py [--tips 50 2000] [--formats svg pdf png] [--repeats 3] [--baseline CHECKOUT]
                             [--report-tips 20000]

Each drawing is timed as a whole process, and the fastest repeat counts; the first one compiles the bytecode.
The report needs Chromium and playwright; `--report-tips 0` skips it.
"""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

from harness import generate_random_tree, time_process

import phyloem

CHECKOUT = Path(__file__).resolve().parent.parent
BYTECODE_DIRECTORY = tempfile.TemporaryDirectory()
ETE3_SCRIPT = "import sys, ete3; ete3.Tree(sys.argv[1], format=1).render(sys.argv[2])"
FIT_SCRIPT = """import sys, phyloem
tree = sys.argv[1]
alignment = phyloem.simulate(tree, "JC", sites=300).alignment
phyloem.fit(alignment, tree, "GTR+G", fix_lengths=True).save(sys.argv[2])"""
CHROMIUM_FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update "
    "--disable-sync"
)


def time_python(checkout: Path, *arguments: object) -> float:
    """Bytecode is cached, as it is in an installed package, but outside `checkout`."""
    environment = ["env", "-u", "PYTHONDONTWRITEBYTECODE", f"PYTHONPYCACHEPREFIX={BYTECODE_DIRECTORY.name}"]
    environment += ["QT_QPA_PLATFORM=offscreen", f"PYTHONPATH={checkout}"]
    return time_process([*environment, sys.executable, "-P", *arguments]).seconds


def save_random_fit(checkout: Path, tip_count: int, output_directory: Path) -> None:
    """Fit with the phyloem in `checkout`, so that it and all later versions can read the result."""
    tree_path = output_directory.with_suffix(".nwk")
    tree_path.write_text(generate_random_tree(tip_count, 0.05))
    time_python(checkout, "-c", FIT_SCRIPT, tree_path, output_directory)


def time_report_opening(path: Path, repeat_count: int) -> float:
    """Return the minimum time from navigation to the first painted frame after the scripts have run."""
    from playwright.sync_api import sync_playwright

    durations = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS.split())
        for _ in range(repeat_count):
            page, start = browser.new_page(), time.perf_counter()
            page.goto(path.as_uri())
            page.evaluate("new Promise(resolve => requestAnimationFrame(() => setTimeout(resolve)))")
            durations.append(time.perf_counter() - start)
            page.close()
    return min(durations)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tips", type=int, nargs="+", default=[50, 2000])
    parser.add_argument("--formats", nargs="+", default=["svg", "pdf", "png"])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--baseline", type=lambda text: Path(text).resolve())
    parser.add_argument("--report-tips", type=int, default=20_000)
    options = parser.parse_args()
    print(" tips  format  phyloem (s)  ete3 (s)  ratio" + "  baseline (s)  ratio" * bool(options.baseline))
    with tempfile.TemporaryDirectory() as temporary_directory:
        for tip_count in options.tips:
            fit_directory = Path(temporary_directory, str(tip_count))
            save_random_fit(options.baseline or CHECKOUT, tip_count, fit_directory)
            for file_format in options.formats:
                figure = Path(temporary_directory, f"figure.{file_format}")
                draw_arguments = ("-m", "phyloem", "draw", fit_directory, figure, "--force")
                commands = [
                    (CHECKOUT, *draw_arguments),
                    (CHECKOUT, "-c", ETE3_SCRIPT, fit_directory / "tree.nwk", figure),
                ]
                commands += [(options.baseline, *draw_arguments)] * bool(options.baseline)
                runs = [[time_python(*command) for command in commands] for _ in range(options.repeats)]
                seconds, *peer_seconds = map(min, zip(*runs, strict=True))
                cells = (
                    f"{peer:{width}.2f}  {seconds / peer:5.2f}"
                    for peer, width in zip(peer_seconds, (8, 12), strict=False)
                )
                print(f"{tip_count:5}  {file_format:6}  {seconds:11.2f}", *cells, sep="  ", flush=True)
        if options.report_tips:
            fit_directory, report = Path(temporary_directory, "report"), Path(temporary_directory, "report.html")
            save_random_fit(CHECKOUT, options.report_tips, fit_directory)
            phyloem.report(fit_directory, report)
            seconds = time_report_opening(report, options.repeats)
            print(
                f"Report, {options.report_tips:,} tips: {report.stat().st_size / 1e6:.1f} MB, opens in {seconds:.2f} s"
            )


if __name__ == "__main__":
    main()
