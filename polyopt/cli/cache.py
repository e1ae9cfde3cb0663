"""Show where compiled code is cached and how much there is, or clear it.

POLYOPT_CACHE_DIR moves the cache, and POLYOPT_CACHE_BYTES bounds it. Clearing it only costs recompiling.
"""

from __future__ import annotations

import argparse

from polyopt.cli.output import columns, print_json
from polyopt.errors import Error
from polyopt.runtime import cache


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="remove every entry")
    parser.add_argument("--json", action="store_true", help="print JSON")


def run(options: argparse.Namespace) -> None:
    folder, capacity = cache.directory(), cache.capacity()
    if options.clear:
        cache.clear()
    sizes = [size for _, size, _ in cache.entries()]
    if options.clear and sizes:
        raise Error(f"{len(sizes)} of the entries in {folder} could not be removed")
    if options.json:
        print_json(directory=folder and str(folder), entries=len(sizes), bytes=sum(sizes), capacity=capacity)
        return
    limit = f"of at most {capacity / 2**20:.1f} MiB" if capacity else "(the cache is turned off)"
    rows = [
        ["folder", str(folder or "none: there is no home directory, so set POLYOPT_CACHE_DIR")],
        ["entries", str(len(sizes))],
        ["size", f"{sum(sizes) / 2**20:.1f} MiB {limit}"],
    ]
    print(columns(rows, indent=""))
