"""Choices that make tiles so small that they are crossed, with remainders, at sizes that Python can run."""

SMALL_TILES = {
    "block depth": 4,
    "block rows": 5,
    "block tiles across": 1,
    "block tiles down": 2,
    "diagonal lanes": 4,
    "diamond width": 4,
    "interval tile": 4,
    "pivot block": 4,
    "strip bytes": 64,
    "strip columns": 8,
    "strip rows": 3,
    "strip tiles": 1,
    "tile width": 8,
    "transpose tile": 4,
    "wavefront columns": 8,
    "wavefront rows": 8,
    "wavefront strips": 2,
}
