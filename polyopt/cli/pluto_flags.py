"""The flags of Pluto 0.13, for `polycc` and `cc`, and the files that Pluto reads in the current folder."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from polyopt.auto.directions import Diamonds, Directions, Fusion
from polyopt.cli.options import UsageError

# Each has the attribute that it sets, the value, and its help. The last of several flags prevails.
_SWITCHES: dict[str, tuple[str, object, str]] = {
    "tile": ("tile", True, "tile loops (the default)"),
    "notile": ("tile", False, "do not tile"),
    "second-level-tile": ("second_level", True, "tile the tiles"),
    "diamond-tile": ("diamonds", True, "give stencils diamond tiles (the default)"),
    "nodiamond-tile": ("diamonds", False, "give stencils parallelograms, in a pipeline"),
    "full-diamond-tile": ("full_diamonds", True, "let a stencil's tiles start at once along every axis"),
    "determine-tile-size": ("fits_cache", True, "choose tile sizes that fit the cache"),
    "intratileopt": ("interchanges", True, "order the loops inside a tile by their strides (the default)"),
    "nointratileopt": ("interchanges", False, "keep the band's order inside a tile"),
    "parallel": ("parallel", True, "use OpenMP threads (the default)"),
    "parallelize": ("parallel", True, "the same"),
    "noparallel": ("parallel", False, "do not use threads"),
    "innerpar": ("innerpar", True, "give the threads an inner loop, and make no wavefronts"),
    "multipar": ("multipar", True, "let the threads share several loops"),
    "smartfuse": ("fusion", Fusion.SMART, "fuse loops where that pays (the default)"),
    "nofuse": ("fusion", Fusion.NONE, "distribute all that dependences allow"),
    "maxfuse": ("fusion", Fusion.MAXIMAL, "fuse all that dependences allow"),
    "typedfuse": ("fusion", Fusion.TYPED, "fuse unless a parallel loop is lost"),
    "hybridfuse": ("fusion", Fusion.HYBRID, "as --typedfuse for outer loops, and --maxfuse inside them"),
    "identity": ("identity", True, "keep the source's loops, and only tile and map them"),
    "rar": ("rar", True, "bring two reads of an element together too"),
    "iss": ("iss", True, "cut a periodic axis in the middle, so that it can be tiled in time"),
    "prevector": ("vectorizes", True, "vectorise (the default)"),
    "noprevector": ("vectorizes", False, "leave vectors to the compiler"),
    "unrolljam": ("jams", True, "unroll and jam (the default)"),
    "nounrolljam": ("jams", False, "do not unroll and jam"),
}
# Each has its short flags, its least value, and its help.
_NUMBERS: dict[str, tuple[tuple[str, ...], int, str]] = {
    "ufactor": ((), 1, "unroll and jam by this factor"),
    "codegen-context": (("-c",), -1, "the new loops may assume that each size is at least this"),
    "cache-size": ((), 1, "the bytes of cache that a tile may fill"),
    "data-element-size": ((), 1, "the bytes that an element counts for in a tile"),
    "coeff-bound": ((), 1, "the largest coefficient of a skew"),
    "ft": (("-f",), -1, "the first loop of a band to tile, from 0"),
    "lt": (("-l",), -1, "the last loop of a band to tile"),
}
_OLDER = {
    "--l2tile": "--second-level-tile",
    "--multipipe": "--multipar",
    "--partlbtile": "--diamond-tile",
    "--lbtile": "--full-diamond-tile",
    "--output": "-o",
}
# Why each of the others changes nothing. A name that ends in = takes a value.
_NO_EFFECT = {
    "pet": "polyopt has one reader of C",
    "isldep candldep isldepaccesswise isldepstmtwise isldepcoalesce lastwriter nolastwriter": (
        "polyopt always finds exact dependences, with isl"
    ),
    "scalpriv": "scalars are always privatised",
    "islsolve pipsolve glpk gurobi lp ilp dfp lpcolor clusterscc delayedcut flic fast-lin-ind-check "
    "nodepbound per-cc-obj": "it steers Pluto's solver",
    "cloogsh nocloogbacktrack cloogf= cloogl=": "it steers CLooG, and polyopt's loops come from isl",
    "forceparallel=": "only a loop that is proved parallel gets threads, as in Pluto 0.13",
    "bee": "polyopt shrinks temporaries itself, and writes no pragmas for Bee",
    "indent": "the new code is always indented",
}
_REASONS = {name: reason for names, reason in _NO_EFFECT.items() for name in names.split()}
_SHORT = {"cloogf": "-F", "cloogl": "-L", "bee": "-b", "indent": "-i"}
_OF_POLYCC = ("silent", "debug", "moredebug", "time", "readscop", "help", "version")


class _Noted(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        namespace.notes = [*namespace.notes, f"{self.option_strings[0]} changes nothing: {self.const}"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("Pluto's flags")
    for name, (attribute, value, text) in _SWITCHES.items():
        spellings = [f"--{name}", *[f"--no-{name[2:]}"] * (name in ("notile", "noparallel"))]
        group.add_argument(*spellings, dest=attribute, action="store_const", const=value, help=text)
    on = dict.fromkeys(("tile", "diamonds", "interchanges", "parallel", "vectorizes", "jams"), True)
    parser.set_defaults(**on, fusion=Fusion.SMART, notes=[])
    for name, (short, _, text) in _NUMBERS.items():
        group.add_argument(f"--{name}", *short, type=int, metavar="N", help=text)
    group.add_argument("--tile-sizes", metavar="N,N,...", help="the numbers of Pluto's file tile.sizes")
    for name, reason in _REASONS.items():
        spellings = [f"--{name.rstrip('=')}", *filter(None, [_SHORT.get(name.rstrip("="))])]
        count = 1 if name.endswith("=") else 0
        group.add_argument(*spellings, action=_Noted, nargs=count, const=reason, help=argparse.SUPPRESS)


def spelled_out(arguments: Sequence[str]) -> Iterator[str]:
    """A flag may be cut short as far as it stays distinct among Pluto's. polyopt's own do not count."""
    names = [*_SWITCHES, *_NUMBERS, *(name.rstrip("=") for name in _REASONS), *_OF_POLYCC]
    names.remove("parallelize")
    for argument in arguments:
        flag, equals, value = argument.partition("=")
        matches = [f"--{name}" for name in names if f"--{name}".startswith(flag) and len(flag) > 2]
        yield _OLDER.get(flag, matches[0] if len(matches) == 1 else flag) + equals + value


def directions(options: argparse.Namespace, reads_files: bool) -> Directions:
    for name, (_, least, _) in _NUMBERS.items():
        if (value := getattr(options, name.replace("-", "_"))) is not None and value < least:
            raise UsageError(f"--{name} must be at least {least}")
    first, last = (-1 if each is None else each for each in (options.ft, options.lt))
    if 0 <= last < first:
        raise UsageError("--ft must not be past --lt")
    sizes = _tile_sizes(options, reads_files) if options.tile and not options.fits_cache else ()
    diamonds = (
        Diamonds.ALL if options.full_diamonds else Diamonds.FIRST if options.diamonds else Diamonds.NONE
    )
    found = Directions(
        keeps_order=bool(options.identity),
        fusion=options.fusion,
        splits_index_sets=bool(options.iss),
        counts_reads=bool(options.rar),
        largest_coefficient=options.coeff_bound or Directions.largest_coefficient,
        tile_sizes=sizes,
        fits_cache=bool(options.fits_cache or options.cache_size or options.data_element_size) and not sizes,
        tiled_depths=range(max(first, 0), last + 1 if last >= 0 else 1000) if max(first, last) >= 0 else None,
        has_second_level=bool(options.second_level and options.tile),
        diamonds=diamonds,
        has_wavefronts=not options.innerpar,
        collapses=bool(options.multipar),
        interchanges=options.interchanges,
        vectorizes=options.vectorizes,
        jam_factor=options.ufactor if options.jams else 1,
    )
    if reads_files and Path(".fst").exists():
        return replace(found, groups=_groups(_numbers(".fst")))
    if reads_files and Path(".precut").exists():
        return replace(found, outer_rows=_rows(_numbers(".precut")))
    return found


def _numbers(name: str, text: str | None = None) -> Iterator[int]:
    text = Path(name).read_text(errors="replace") if text is None else text
    for word in re.sub("#.*", "", text).replace(",", " ").split():
        if not re.fullmatch(r"[-+]?[0-9]{1,9}", word):
            raise UsageError(f"{name} must hold whole numbers, not {word!r:.40}")
        yield int(word)


def _tile_sizes(options: argparse.Namespace, reads_files: bool) -> tuple[int, ...]:
    name = "tile.sizes" if options.tile_sizes is None else "--tile-sizes"
    if options.tile_sizes is None and not (reads_files and Path(name).exists()):
        return ()
    sizes = tuple(_numbers(name, options.tile_sizes))
    if min(sizes, default=1) < 1:
        raise UsageError(f"each number of {name} must be at least 1, not {min(sizes)}")
    return sizes


def _taken(numbers: Iterator[int], count: int, name: str) -> list[int]:
    found = list(islice(numbers, max(count, 0)))
    if len(found) != count:
        raise UsageError(f"{name} has fewer numbers than its counts say")
    return found


def _groups(numbers: Iterator[int]) -> tuple[tuple[str, ...], ...]:
    """A count of groups. Each has a count, the numbers of its statements, and one that Pluto does not use."""
    groups = []
    for _ in range(*_taken(numbers, 1, ".fst")):
        (count,) = _taken(numbers, 1, ".fst")
        groups.append(tuple(f"S{number}" for number in _taken(numbers, count + 1, ".fst")[:-1]))
    return tuple(groups)


def _rows(numbers: Iterator[int]) -> dict[str, list[list[int]]]:
    """Each statement has a matrix, whose rows are 0, its iterators, the sizes, and a constant."""
    statements, depths = _taken(numbers, 2, ".precut")
    found = {}
    for number in range(statements):
        rows, columns = _taken(numbers, 2, ".precut")
        if min(rows, columns - 1) < 1:
            raise UsageError("each matrix of .precut needs a row, and two columns")
        found[f"S{number}"] = [_taken(numbers, columns, ".precut")[1:] for _ in range(rows)]
        _taken(numbers, 1 + depths, ".precut")
    if len({len(matrix) for matrix in found.values()}) > 1:
        raise UsageError("each matrix of .precut must have the same number of rows")
    return found
