"""Drawing iteration spaces with matplotlib."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch
from matplotlib.ticker import MultipleLocator

from polyopt.tools.check.sizing import sizes_text
from polyopt.tools.plot.spaces import Point, Space, Window

_CELL = 0.5  # inches between neighbouring points of one statement
_DOT = 17  # points across
_MOST_TITLE_LINES = 5
_MARKERS = "osDhp^v"
_ARROW, _BROKEN = "#555555", "#D00000"


def draw(window: Window, spaces: Sequence[Space], path: str) -> None:
    """One panel for each space, side by side. Each point shows its place in the order of execution."""
    layout = _Layout(spaces[0].points)
    width, height = max(layout.width, 3.2), layout.height
    titles = [_title_lines(space.title, int(12 * width)) for space in spaces]
    figure = Figure(
        (len(spaces) * (width + 0.7), height + 1.25 + 0.17 * max(map(len, titles))), layout="constrained"
    )
    for axes, space, title in zip(
        figure.subplots(1, len(spaces), squeeze=False)[0], spaces, titles, strict=True
    ):
        _draw_space(axes, space, layout)
        axes.set_title(
            "\n".join(title), fontsize=10, color=_BROKEN if space.broken else "black", parse_math=False
        )
        axes.set_xlabel(window.axes[-1], parse_math=False)
        if len(window.axes) == 2:
            axes.set_ylabel(window.axes[0], rotation=0, labelpad=10, parse_math=False)
        else:
            axes.set_yticks([])
    details = [sizes_text(window.sizes), f"where {sizes_text(window.fixed)}" * bool(window.fixed)]
    details.append("the first iterations only" * window.is_cropped)
    figure.suptitle(
        f"{window.program.name}: {'; '.join(filter(None, details))}".rstrip(": "), parse_math=False
    )
    handles = _legend(layout, any(space.broken for space in spaces))
    figure.legend(
        handles=handles, loc="outside lower center", ncols=2 * len(spaces), frameon=False, fontsize=9
    )
    figure.savefig(path, dpi=110)


def _title_lines(title: str, width: int) -> list[str]:
    """A script is broken between its steps."""
    lines = [""]
    for step in re.split(r"(?<=\))(?=\.)", title):
        if lines[-1] and len(lines[-1] + step) > width:
            lines.append("")
        lines[-1] += step if len(step) <= width else f"{step[: width - 3]}..."
    return lines if len(lines) <= _MOST_TITLE_LINES else [*lines[: _MOST_TITLE_LINES - 1], "..."]


class _Layout:
    """The statements of one iteration lie along the diagonal of its cell."""

    def __init__(self, points: Sequence[Point]) -> None:
        self.statements = sorted({point.statement for point in points}, key=lambda name: (len(name), name))
        rows, columns = [point.row for point in points], [point.column for point in points]
        self.rows, self.columns = (min(rows), max(rows)), (min(columns), max(columns))
        cell = _CELL * (1 + 0.6 * (len(self.statements) - 1))
        self.width, self.height = (cell * (high - low + 1.2) for low, high in (self.columns, self.rows))

    def place(self, point: Point) -> tuple[float, float]:
        count = len(self.statements)
        position = self.statements.index(point.statement) if point.statement in self.statements else 0
        shift = 0.8 * (position - (count - 1) / 2) / count
        return point.column + shift, point.row + shift

    def marker(self, statement: str) -> str:
        return _MARKERS[
            self.statements.index(statement) % len(_MARKERS) if statement in self.statements else 0
        ]


def _draw_space(axes: Axes, space: Space, layout: _Layout) -> None:
    places = [layout.place(point) for point in space.points]
    for rank, (point, place, colour) in enumerate(zip(space.points, places, _colours(space), strict=True)):
        style = {"markersize": _DOT, "color": colour, "markeredgecolor": "#777777", "markeredgewidth": 0.5}
        axes.plot(*place, marker=layout.marker(point.statement), zorder=2, **style)
        axes.text(*place, str(rank), ha="center", va="center_baseline", fontsize=7, zorder=4)
    for pairs, colour, weight in (space.arrows, _ARROW, 0.6), (space.broken, _BROKEN, 1.6):
        for source, sink in pairs:
            if source != sink:
                axes.add_patch(_arrow(places[source], places[sink], colour, weight))
    axes.set_xlim(layout.columns[0] - 0.6, layout.columns[1] + 0.6)
    axes.set_ylim(layout.rows[1] + 0.6, layout.rows[0] - 0.6)
    axes.xaxis.set_major_locator(MultipleLocator(1))
    axes.yaxis.set_major_locator(MultipleLocator(1))
    axes.tick_params(labelsize=8, length=0)
    axes.spines[:].set_color("#cccccc")


def _colours(space: Space) -> list[Any]:
    """By tile, or where there are no tiles by time."""
    tiles = {tile: n for n, tile in enumerate(dict.fromkeys(point.tile for point in space.points))}
    if len(tiles) > 1:
        return [colormaps["Set3"](tiles[point.tile] % 11) for point in space.points]
    return [colormaps["Blues"](0.05 + 0.45 * n / len(space.points)) for n in range(len(space.points))]


def _arrow(
    start: tuple[float, float], end: tuple[float, float], colour: str, weight: float
) -> FancyArrowPatch:
    """A long one bends, so as not to run through the points between."""
    is_long = max(abs(start[0] - end[0]), abs(start[1] - end[1])) > 1.5
    return FancyArrowPatch(
        start,
        end,
        arrowstyle="-|>",
        connectionstyle=f"arc3,rad={0.2 * is_long}",
        mutation_scale=7 + 2 * weight,
        shrinkA=_DOT / 2,
        shrinkB=_DOT / 2,
        color=colour,
        linewidth=weight,
        alpha=0.45 if is_long and colour == _ARROW else 1,
        zorder=1 if colour == _ARROW else 3,
    )


def _legend(layout: _Layout, has_broken: bool) -> list[Line2D]:
    dots = [
        Line2D(
            [],
            [],
            marker=layout.marker(name),
            linestyle="",
            color="#9ecae1",
            label=f"{name}, numbered as run",
        )
        for name in layout.statements
    ]
    arrows = [("dependence", _ARROW), ("broken dependence", _BROKEN)][: 1 + has_broken]
    return dots + [Line2D([], [], color=colour, label=label) for label, colour in arrows]
