"""Charts and tables, and how they become PNG files, CSV files and one self-contained page."""

import base64
import csv
import html
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

Series = Mapping[Any, Sequence[float]]  # for each x, one value a seed

_SIDE_LABEL_MAX = 32  # characters; a legend with longer ones goes below the chart
_PAGE = jinja2.Environment(autoescape=True).from_string(
    """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{{ title }}</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; padding: 0 1rem }
h2 { font-size: 1.15rem; margin: 2.2rem 0 0 } p { color: #555; margin: .3rem 0 .8rem }
img { max-width: 100% } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .8rem; border-bottom: 1px solid #ddd; text-align: right }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
.prose th, .prose td { text-align: left; vertical-align: top }
.prose td:last-child { white-space: nowrap }
</style>
<h1>{{ title }}</h1><p>{{ preface }}</p>
{% if caveats %}<ul>{% for caveat in caveats %}<li>{{ caveat }}{% endfor %}</ul>{% endif %}
{% for exhibit, image in exhibits %}<h2>{{ exhibit.title }}</h2><p>{{ exhibit.note }}</p>
{% if image %}<img alt="{{ exhibit.title }}" src="data:image/png;base64,{{ image }}">
{% else %}<table{% if exhibit.is_prose %} class="prose"{% endif %}>
<tr>{% for title in exhibit.columns %}<th>{{ title }}{% endfor %}
{% for row in exhibit.rows %}<tr>{% for cell in row %}<td>{{ show(cell) }}{% endfor %}
{% endfor %}</table>{% endif %}
{% endfor %}</html>
"""
)


class Table(NamedTuple):
    """Shown on the page, and written as CSV."""

    title: str
    note: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    is_prose: bool = False  # its cells hold sentences, not numbers


class Chart(NamedTuple):
    """Each panel holds named series. Numbers along x give lines, and names give bars."""

    title: str
    note: str
    x_label: str
    y_label: str
    panels: Mapping[str, Mapping[str, Series]]
    is_log: bool = False  # along x


class Picture(NamedTuple):
    """A figure that is drawn already, and has no numbers to write."""

    title: str
    note: str
    figure: Figure


Exhibit = Table | Chart | Picture


def summarise(values: Iterable[float], scale: float = 100, digits: int = 2) -> str:
    """The mean and, for several seeds, the standard deviation."""
    scaled = [scale * value for value in values]
    if not scaled:
        return "-"
    spread = f" ± {statistics.stdev(scaled):.{digits}f}" if len(scaled) > 1 else ""
    return f"{statistics.fmean(scaled):.{digits}f}{spread}"


def publish(
    folder: Path, title: str, preface: str, exhibits: Iterable[Exhibit], caveats: Sequence[str] = ()
) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    shown, page, exhibits = [], folder / "report.html", list(exhibits)
    _remove_exhibits(page)
    for exhibit in exhibits:
        stem = folder / _get_stem(exhibit.title)
        image = None
        if not isinstance(exhibit, Picture):
            _write_csv(
                stem.with_suffix(".csv"),
                exhibit if isinstance(exhibit, Table) else _tabulate(exhibit),
            )
        if not isinstance(exhibit, Table):
            figure = _draw(exhibit) if isinstance(exhibit, Chart) else exhibit.figure
            figure.savefig(stem.with_suffix(".png"), dpi=100)
            image = base64.b64encode(stem.with_suffix(".png").read_bytes()).decode()
        shown.append((exhibit, image))
    text = _PAGE.render(title=title, preface=preface, caveats=caveats, exhibits=shown, show=_show)
    page.write_text(text, "utf-8")
    return page


def _show(cell: object) -> object:
    """On the page. The CSV file has every digit."""
    return f"{cell:.5g}" if isinstance(cell, float) else "" if cell is None else cell


def _get_stem(title: str) -> str:
    return re.sub(r"\W+", "-", title.lower()).strip("-")


def _remove_exhibits(page: Path) -> None:
    """Those of an earlier report, which may be of another task, or on other samples."""
    text = page.read_text("utf-8", "replace") if page.exists() else ""
    for title in re.findall("<h2>(.+?)</h2>", text):
        for suffix in (".csv", ".png"):
            (page.parent / (_get_stem(html.unescape(title)) + suffix)).unlink(missing_ok=True)


def _get_points(series: Series) -> list[tuple[Any, float, float, int]]:
    return [
        (
            x,
            statistics.fmean(values),
            statistics.stdev(values) if len(values) > 1 else 0,
            len(values),
        )
        for x, values in series.items()
    ]


def _tabulate(chart: Chart) -> Table:
    rows = [
        (panel, name, *point)
        for panel, content in chart.panels.items()
        for name, series in content.items()
        for point in _get_points(series)
    ]
    return Table(
        "", "", ("panel", "series", chart.x_label, chart.y_label, "deviation", "seeds"), rows
    )


def _write_csv(path: Path, table: Table) -> None:
    def as_text(cell: object) -> object:
        """A spreadsheet would run these as formulas."""
        return (
            f"'{cell}" if isinstance(cell, str) and re.match(r"[=+@\t\r]|-[^\d.]", cell) else cell
        )

    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(map(as_text, row) for row in (table.columns, *table.rows))


def _draw(chart: Chart) -> Figure:
    count = max(1, len(chart.panels))
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    figure = Figure((8 if count == 1 else 11, 3.2 * rows + 0.4), layout="constrained")
    legend, names = {}, list({name: None for panel in chart.panels.values() for name in panel})
    for index, (title, content) in enumerate(chart.panels.items(), 1):
        axes = figure.add_subplot(rows, columns, index, xlabel=chart.x_label, ylabel=chart.y_label)
        axes.set_title(title, fontsize=10, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.3)
        bars = list({x: None for series in content.values() for x in series})
        for name, series in content.items():
            legend[name] = _draw_series(axes, series, bars, names.index(name), len(names))
        if chart.is_log:
            axes.set_xscale("log")
    if len(legend) > 1:
        is_long = max(map(len, legend)) > _SIDE_LABEL_MAX
        figure.set_figheight(figure.get_figheight() + 0.22 * len(legend) * is_long)
        box = figure.legend(
            legend.values(),
            legend.keys(),
            loc="outside lower center" if is_long else "outside right upper",
            frameon=False,
        )
        for text in box.get_texts():
            text.set_parse_math(False)
    return figure


def _draw_series(axes: Axes, series: Series, bars: list[Any], place: int, count: int) -> Any:
    """`place` among the chart's `count` series gives it the same colour in every panel."""
    colour = f"C{place}"
    x, means, spreads, _ = map(np.array, zip(*_get_points(series), strict=True))
    if x.dtype.kind == "U":
        axes.set_xticks(
            range(len(bars)), bars, rotation=40, ha="right", fontsize=8, parse_math=False
        )
        positions = np.array([bars.index(each) for each in x]) + 0.8 * ((place + 0.5) / count - 0.5)
        return axes.bar(
            positions, means, 0.8 / count, yerr=spreads if spreads.any() else None, color=colour
        )
    if x.dtype.kind == "i":
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if len(x) <= 12:
        return axes.errorbar(
            x, means, spreads if spreads.any() else None, marker="o", ms=4, capsize=3, color=colour
        )
    (line,) = axes.plot(x, means, linewidth=1.2, color=colour)
    axes.fill_between(x, means - spreads, means + spreads, color=colour, alpha=0.2, lw=0)
    return line
