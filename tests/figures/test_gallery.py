"""The gallery's commands run, and write the pictures that it shows."""

import re
import shlex
from pathlib import Path

from figure_helpers import reuse_qt_process
from PIL import Image


@reuse_qt_process()
def test_gallery_commands_write_the_pictures_shown(run, data, tmp_path):
    docs = data.parent / "docs"
    (tmp_path / "data").symlink_to(data)
    (tmp_path / "docs").symlink_to(docs)
    page = (docs / "gallery.md").read_text("utf-8")
    for command in re.findall(r"^phyloem (.*)", page, re.MULTILINE):
        result = run(*shlex.split(command))
        assert result.exit_code == 0 and "no room" not in result.stderr, (command, result.output)
    filenames = re.findall(r"!\[.*\]\(gallery/(.*)\)", page)
    assert sorted(filenames) == sorted(path.name for path in Path().glob("*.png"))
    for filename in filenames:
        with Image.open(filename) as drawn, Image.open(docs / "gallery" / filename) as shown:
            assert drawn.width == shown.width and abs(drawn.height / shown.height - 1) < 0.05, filename
