"""Assembly of a tree figure, and its export as SVG, PDF or PNG."""

# PyQt5's type stubs do not declare enum members on their enclosing class.
# mypy: disable-error-code="attr-defined"

import logging
import math
import re
from dataclasses import replace

from PyQt5.QtCore import QBuffer, QMarginsF, QRectF, QSize, QSizeF, Qt
from PyQt5.QtGui import QImage, QPageSize, QPaintDevice, QPainter, QPdfWriter
from PyQt5.QtWidgets import QGraphicsScene

from phyloem.errors import PhyloemError
from phyloem.figures.canvas import Canvas, HexTextSvgGenerator, select_font
from phyloem.figures.chart import DEFAULT_PIXELS, MAX_PIXELS, MM_PER_INCH, Chart
from phyloem.figures.dimensions import Dimensions
from phyloem.figures.labels import Omissions
from phyloem.figures.legends import draw_footer, draw_header
from phyloem.figures.tree_panel import TreePanel
from phyloem.trees.clades import describe_clade

MAX_PIXEL_ROWS = 32_767  # Qt leaves rows beyond this blank
MAX_LISTED_SUPPORT_COUNT, MAX_RETRY_ROW_COUNT = 8, 500


class Page:
    """A laid-out figure. `log_records` holds the (level, message) pairs for the calling process to log."""

    def __init__(self, chart: Chart) -> None:
        self.font_family, self.title = select_font(chart.page.font), chart.title
        header, panel = _draw_tree(chart)
        dimensions, zoom = panel.dimensions, panel.dimensions.zoom
        warnings = _describe_omissions(chart, panel.omissions)
        notes = chart.notes + warnings * chart.reports_omissions
        if dimensions.is_dense and dimensions.names and chart.reports_omissions:
            has_counts = not chart.is_plain and any(branch.hidden for branch in chart.branches)
            criterion = ": those with most hidden substitutions" * has_counts
            notes.append(f"{len(dimensions.names):,} of {len(dimensions.tips):,} tips have room for a name{criterion}.")
        if panel.omissions.marks:
            notes += [
                "Also marked:",
                *(f"{chart.tree.names[n]}: {chart.branches[n].mark}." for n in panel.omissions.marks),
            ]
        footer = draw_footer(chart, notes, dimensions.width / zoom)
        footer.setPos(0, panel.bottom)
        self.area = QRectF(0, 0, dimensions.width, panel.bottom + footer.rect().height() * zoom)
        self.width = chart.page.width or dimensions.width * chart.page.mm_per_unit
        self.scene = QGraphicsScene()
        self.items = panel.background, panel.geometry.item, panel.foreground, header, footer
        self.scene.setItemIndexMethod(QGraphicsScene.NoIndex)
        for canvas in (panel.background, panel.foreground):
            canvas.setRect(self.area)
        for canvas in (header, footer):
            canvas.setScale(zoom)
        for item in self.items:
            self.scene.addItem(item)
        self.log_records = [(logging.WARNING, warning) for warning in warnings]
        if panel.omissions.support:
            advice = "To make room for support, use `min_support`, `support_style=symbols`, `collapse` or `height`."
            self.log_records.append((logging.INFO, advice))
        if missing := "".join(canvas.find_missing_glyphs() for canvas in (panel.foreground, header, footer)):
            message = f"No installed font has {missing[:10]!r}. Install one that does, such as Noto Sans."
            self.log_records.append((logging.INFO, message))

    def export_figure(self, file_format: str, dpi: float | None) -> bytes:
        """Return the file content."""
        size, buffer = QSizeF(self.width, self.width * self.area.height() / self.area.width()), QBuffer()
        buffer.open(QBuffer.WriteOnly)
        if file_format == "svg":
            return self._export_svg(size, buffer)
        if file_format == "pdf":
            self._export_pdf(size, buffer)
        else:
            self._export_png(size / MM_PER_INCH, dpi, buffer)
        return bytes(buffer.data())

    def _paint_scene(self, device: QPaintDevice, target: QRectF) -> None:
        painter = QPainter(device)
        painter.setRenderHints(QPainter.Antialiasing | QPainter.TextAntialiasing)
        painter.fillRect(target, Qt.white)
        self.scene.render(painter, target, self.area)
        painter.end()

    def _export_svg(self, size: QSizeF, buffer: QBuffer) -> bytes:
        svg = HexTextSvgGenerator()
        svg.setOutputDevice(buffer)
        svg.setResolution(72)
        svg.setSize(QSize(math.ceil(self.area.width()), math.ceil(self.area.height())))
        svg.setViewBox(self.area)
        self._paint_scene(svg, self.area)
        text = svg.decode_svg()
        text = re.sub(
            r'<svg width=".*?" height=".*?"',
            f'<svg width="{size.width():g}mm" height="{size.height():g}mm"',
            text,
            count=1,
        )
        text = re.sub(r"<g [^>]*>\s*</g>\s*|<title>.*</title>\s*|<desc>.*</desc>\s*", "", text)
        # Groups repeat the font, which each text states again. Verdana is nearly as wide as DejaVu.
        text = re.sub(r'(<g [^>]*?)\s*font-family="[^>]*>', r"\1>", text)
        fallback = "serif" if re.search("(?<!Sans )Serif|Times|STIX", self.font_family) else "Verdana,sans-serif"
        return text.replace(
            f'font-family="{self.font_family}"', f'font-family="{self.font_family},{fallback}"'
        ).encode()

    def _export_pdf(self, size: QSizeF, buffer: QBuffer) -> None:
        pdf = QPdfWriter(buffer)
        pdf.setTitle(self.title)
        pdf.setCreator("phyloem")
        pdf.setPageSize(QPageSize(size, QPageSize.Millimeter, "", QPageSize.ExactMatch))
        pdf.setPageMargins(QMarginsF())
        self._paint_scene(pdf, QRectF(0, 0, pdf.width(), pdf.height()))

    def _export_png(self, inches: QSizeF, dpi: float | None, buffer: QBuffer) -> None:
        square_inches = inches.width() * inches.height()
        max_dpi = min(MAX_PIXEL_ROWS / max(inches.width(), inches.height()), math.sqrt(MAX_PIXELS / square_inches))
        if dpi and dpi > max_dpi:
            raise PhyloemError(
                f"At {dpi:g} dpi this figure is too large for a PNG. Set `dpi` to {int(max_dpi)} or less, or use SVG."
            )
        # Limit a large figure to `DEFAULT_PIXELS`, but keep 150 dpi for legible text.
        dpi = dpi or min(300, max_dpi, max(150, math.sqrt(DEFAULT_PIXELS / square_inches)))
        image = QImage((inches * dpi).toSize().expandedTo(QSize(1, 1)), QImage.Format_RGB32)
        image.fill(Qt.white)
        self._paint_scene(image, QRectF(image.rect()))
        image.setDotsPerMeterX(round(dpi * 1000 / MM_PER_INCH))
        image.setDotsPerMeterY(image.dotsPerMeterX())
        image.save(buffer, "PNG", 70)  # the default compression takes longer than the drawing


def _draw_tree(chart: Chart) -> tuple[Canvas, TreePanel]:
    """Return the header and the panel. Where support has no room, retry with higher rows, then aligned names."""
    if chart.may_align_names and "guides" not in chart.parts:
        aligned_chart = replace(chart, parts=chart.parts | {"guides"})
        attempts = [(chart, 1), (chart, 1.4), (aligned_chart, 1.4), (aligned_chart, 2)]
    else:
        attempts = [(chart, 1), (chart, 1.4), (chart, 2)]
    for candidate, row_factor in attempts:
        dimensions = Dimensions(candidate, row_factor)
        header = draw_header(candidate, dimensions.width / dimensions.zoom)
        panel = TreePanel(dimensions, header.rect().height() * dimensions.zoom)
        is_height_fixed = dimensions.is_circular or chart.page.height or dimensions.row_count > MAX_RETRY_ROW_COUNT
        if not panel.omissions.support or is_height_fixed:
            break
    return header, panel


def _describe_omissions(chart: Chart, omissions: Omissions) -> list[str]:
    """Return a sentence for each kind of label that must not be omitted silently."""
    sentences = []
    if nodes := omissions.support:
        label_count = sum(bool(branch.node_label) for branch in chart.branches)
        sentence = f"{len(nodes):,} of {label_count:,} support values have no room"
        if len(nodes) <= MAX_LISTED_SUPPORT_COUNT:
            sentence += ": " + "; ".join(
                f"{chart.branches[n].node_label} for {describe_clade(chart.tree, n)}" for n in nodes
            )
        sentences.append(sentence + ".")
    if nodes := omissions.mutations:
        branch_count = sum(bool(branch.mutations) for branch in chart.branches)
        sentences.append(f"The mutations of {len(nodes):,} of {branch_count:,} branches have no room.")
    return sentences
