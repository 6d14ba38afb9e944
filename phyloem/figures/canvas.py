"""Drawing primitives on one Qt item. One page unit is 0.18 mm at the default figure width."""

# PyQt5's type stubs do not declare enum members on their enclosing class.
# mypy: disable-error-code="attr-defined"

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from html import escape
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from ete3.treeview import drawer
from PyQt5.QtCore import QLineF, QPointF, QRectF, Qt
from PyQt5.QtGui import QColor, QFont, QFontDatabase, QFontMetricsF, QPainter, QPen, QPolygonF
from PyQt5.QtSvg import QSvgGenerator
from PyQt5.QtWidgets import QApplication, QGraphicsRectItem

from phyloem.errors import PhyloemError
from phyloem.figures.colours import TEXT_COLOUR
from phyloem.figures.options import is_font_file
from phyloem.figures.shortening import elide_middle, shorten_names

DEFAULT_FONT_FAMILY = "DejaVu Sans"
Point = tuple[float, float]

_font_family = DEFAULT_FONT_FAMILY


def start_qt(*, offscreen: bool) -> None:
    """Create ete3's `QApplication` and register matplotlib's fonts, which Qt needs on a system without fonts."""
    drawer._QApp = QApplication.instance() or QApplication(["phyloem", *["-platform", "offscreen"] * offscreen])
    _register_bundled_fonts("DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-Oblique")


def _register_bundled_fonts(*names: str) -> None:
    matplotlib = find_spec("matplotlib")
    if matplotlib and matplotlib.origin:
        for name in names:
            QFontDatabase.addApplicationFont(str(Path(matplotlib.origin).parent / f"mpl-data/fonts/ttf/{name}.ttf"))


def select_font(font: str | None) -> str:
    """Use `font`, a family name or a font file, for all further text. Return its family."""
    global _font_family
    if font is None:
        families = [DEFAULT_FONT_FAMILY]
    elif is_font_file(font):
        families = QFontDatabase.applicationFontFamilies(QFontDatabase.addApplicationFont(font))
        if not families:
            raise PhyloemError(f"`font`: cannot load {font}. Give a TrueType or OpenType file.")
    else:
        _register_bundled_fonts("DejaVuSerif", "DejaVuSerif-Bold", "DejaVuSerif-Italic")
        _register_bundled_fonts("STIXGeneral", "STIXGeneralBol", "STIXGeneralItalic")
        installed = [family.partition(" [")[0] for family in QFontDatabase().families()]
        if not (families := [family for family in installed if family.casefold() == font.casefold()]):
            suggestions = ", ".join(get_close_matches(font, installed, 8, 0))
            raise PhyloemError(f"`font`: {font!r} is not installed. Give a .ttf or .otf file, or one of {suggestions}.")
    _font_family = families[0]
    _load_font.cache_clear()
    return _font_family


class TextStyle(NamedTuple):
    """Font attributes; `size` is in page units."""

    size: int
    colour: str = TEXT_COLOUR
    bold: bool = False
    italic: bool = False

    def measure_width(self, text: str) -> float:
        return _load_font(self.size, self.bold, self.italic)[1].horizontalAdvance(_replace_control_characters(text))

    def elide_text(self, text: str, width: float) -> str:
        """Shorten `text` to `width` by eliding its middle, because names often differ only at their ends."""
        return elide_middle(text, lambda candidate: self.measure_width(candidate) <= width)

    def shorten_names(self, names: Iterable[str], width: float) -> list[str]:
        """Shorten `names` to `width`, keeping distinct names distinct."""
        return shorten_names(names, lambda candidate: self.measure_width(candidate) <= width)

    def wrap_text(self, text: str, width: float) -> list[str]:
        lines: list[str] = []
        for word in text.split():
            if lines and self.measure_width(f"{lines[-1]} {word}") <= width:
                lines[-1] += f" {word}"
            else:
                lines.append(self.elide_text(word, width))
        return lines


@cache
def _load_font(size: int, bold: bool, italic: bool) -> tuple[QFont, QFontMetricsF]:
    font = QFont(_font_family)
    font.setPixelSize(size)
    font.setBold(bold)
    font.setItalic(italic)
    font.setHintingPreference(QFont.PreferNoHinting)  # keeps text widths proportional to the scale
    return font, QFontMetricsF(font)


def _replace_control_characters(text: str) -> str:
    """Replace the characters that XML forbids with spaces."""
    return re.sub("[\x00-\x1f\x7f\ufffe\uffff]", " ", text)


@cache
def create_pen(colour: str, width: float, dashes: tuple[float, ...] = ()) -> QPen:
    pen = QPen(QColor(colour), width, Qt.SolidLine, Qt.FlatCap)
    if dashes:
        pen.setDashPattern(dashes)
    return pen


@dataclass(frozen=True)
class Frame:
    """A local coordinate system: `along` a branch and `across` it (downwards at `angle` 0). `angle` is in degrees."""

    x: float
    y: float
    angle: float = 0.0

    def to_page(self, along: Any, across: Any = 0.0) -> tuple[Any, Any]:
        """Convert local coordinates, scalars or arrays, to page coordinates."""
        if not self.angle:
            return self.x + along, self.y + across
        cos, sin = math.cos(math.radians(self.angle)), math.sin(math.radians(self.angle))
        return self.x + along * cos - across * sin, self.y + along * sin + across * cos

    def make_upright(self, along: float) -> "Frame":
        """Return a frame with its origin at `along`, rotated by 180 degrees if text would be upside down."""
        return Frame(*self.to_page(along), self.angle + 180 * (90 < self.angle % 360 < 270))


class HexTextSvgGenerator(QSvgGenerator):
    """An SVG device that receives hex-encoded text, because Qt splits text at each change of script or font."""

    def decode_svg(self) -> str:
        svg = bytes(self.outputDevice().data()).decode()  # type: ignore[union-attr]
        *pieces, tail = svg.split("</text>")
        elements = (piece.rpartition(">") for piece in pieces)
        texts = (f"{tag.rstrip()}>{escape(bytes.fromhex(code).decode(), False)}</text>" for tag, _, code in elements)
        return "".join(texts) + tail


class Canvas(QGraphicsRectItem):
    """Records drawing operations and replays them in order in `paint`."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[tuple[Any, ...]] = []

    def draw_line(
        self, start: Point, end: Point, colour: str, width: float = 1, dashes: tuple[float, ...] = ()
    ) -> None:
        self.operations.append((_paint_line, QLineF(*start, *end), create_pen(colour, width, dashes)))

    def draw_box(self, x: float, y: float, width: float, height: float, colour: str, corner_radius: float = 0) -> None:
        self.operations.append((_paint_box, QRectF(x, y, width, height), QColor(colour), corner_radius))

    def draw_polyline(self, points: Sequence[Point], colour: str, width: float) -> None:
        self.operations.append((_paint_polyline, _create_polygon(points), create_pen(colour, width)))

    def draw_polygon(self, points: Sequence[Point], fill: str, outline: str = "", width: float = 1) -> None:
        pen = create_pen(outline, width) if outline else QPen(Qt.NoPen)
        self.operations.append((_paint_shape, QPainter.drawPolygon, _create_polygon(points), QColor(fill), pen))

    def draw_circle(self, centre: Point, radius: float, fill: str, outline: str = "") -> None:
        pen = create_pen(outline, 0.8) if outline else QPen(Qt.NoPen)
        bounds = QRectF(centre[0] - radius, centre[1] - radius, 2 * radius, 2 * radius)
        self.operations.append((_paint_shape, QPainter.drawEllipse, bounds, QColor(fill), pen))

    def draw_text(self, x: float, y: float, text: str, style: TextStyle, align: float = 0, angle: float = 0) -> None:
        """Draw `text` with its capitals centred on `y`. `align` is 0 (start at `x`), 0.5 (centre) or 1 (end)."""
        start = Frame(x, y, angle).to_page(-align * style.measure_width(text) if align else 0, 0.365 * style.size)
        if text:
            self.operations.append((_paint_text, QPointF(*start), _replace_control_characters(text), style, angle))

    def find_missing_glyphs(self) -> str:
        """Return the drawn characters for which no installed font has a glyph."""
        characters = {character for paint, *args in self.operations if paint is _paint_text for character in args[1]}
        metrics = _load_font(12, False, False)[1]
        return "".join(sorted(character for character in characters if not metrics.inFontUcs4(ord(character))))

    def paint(self, painter: QPainter, *_: object) -> None:  # type: ignore[override]
        for paint, *args in self.operations:
            paint(painter, *args)


def _paint_line(painter: QPainter, line: QLineF, pen: QPen) -> None:
    painter.setPen(pen)
    painter.drawLine(line)


def _create_polygon(points: Sequence[Point]) -> QPolygonF:
    return QPolygonF([QPointF(*point) for point in points])


def _paint_polyline(painter: QPainter, points: QPolygonF, pen: QPen) -> None:
    painter.setPen(pen)
    painter.drawPolyline(points)


def _paint_shape(painter: QPainter, draw_shape: Callable[..., None], shape: object, fill: QColor, pen: QPen) -> None:
    painter.setPen(pen)
    painter.setBrush(fill)
    draw_shape(painter, shape)
    painter.setBrush(Qt.NoBrush)


def _paint_box(painter: QPainter, box: QRectF, colour: QColor, corner_radius: float) -> None:
    painter.setPen(Qt.NoPen)
    painter.setBrush(colour)
    painter.drawRoundedRect(box, corner_radius, corner_radius)
    painter.setBrush(Qt.NoBrush)


def _paint_text(painter: QPainter, start: QPointF, text: str, style: TextStyle, angle: float) -> None:
    if isinstance(painter.device(), HexTextSvgGenerator):
        text = text.encode().hex()
    painter.setPen(QColor(style.colour))
    painter.setFont(_load_font(style.size, style.bold, style.italic)[0])
    if not angle:
        painter.drawText(start, text)
        return
    page_transform = painter.transform()
    painter.translate(start)
    painter.rotate(angle)
    painter.drawText(QPointF(), text)
    painter.setTransform(page_transform)
