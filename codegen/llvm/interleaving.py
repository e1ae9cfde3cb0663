"""Takes records of a few fields apart into a register for each field, and puts them together again.

n registers hold as many records of n fields as a register has lanes, which is a power of two. If n is even,
the even and odd lanes are parted, which leaves two such problems of half the size. If n is odd, no two items
of a field are in the same lane of their registers, so blends collect them and one permutation sorts them.
"""

from __future__ import annotations

from collections.abc import Sequence

from polyopt.codegen.llvm.builder import Builder, Value


def field(code: Builder, registers: Sequence[Value], which: int) -> Value:
    count, lanes = len(registers), registers[0].lanes
    if count == 1:
        return registers[0]
    if count % 2 == 0:
        halves = [
            code.shuffle(registers[n : n + 2], range(which % 2, 2 * lanes, 2)) for n in range(0, count, 2)
        ]
        return field(code, halves, which // 2)
    places = range(which, count * lanes, count)
    collected = _blended(code, registers, {place % lanes: place // lanes for place in places})
    return code.shuffle([collected], [place % lanes for place in places])


def records(code: Builder, fields: Sequence[Value]) -> list[Value]:
    count, lanes = len(fields), fields[0].lanes
    if count == 1:
        return list(fields)
    if count % 2 == 0:
        zipped = [lane + side for lane in range(lanes) for side in (0, lanes)]
        pairs = zip(records(code, fields[::2]), records(code, fields[1::2]), strict=True)
        return [code.shuffle(pair, half) for pair in pairs for half in (zipped[:lanes], zipped[lanes:])]
    inverse = pow(count, -1, lanes)
    spread = [
        code.shuffle([x], [(lane - n) * inverse % lanes for lane in range(lanes)])
        for n, x in enumerate(fields)
    ]
    return [
        _blended(code, spread, {lane: (n * lanes + lane) % count for lane in range(lanes)})
        for n in range(count)
    ]


def _blended(code: Builder, vectors: Sequence[Value], sources: dict[int, int]) -> Value:
    """Each lane from the vector that `sources` names for it."""
    first, *others = sorted(set(sources.values()))
    result, lanes = vectors[first], len(sources)
    for n in others:
        result = code.shuffle(
            [result, vectors[n]], [lane + lanes * (sources[lane] == n) for lane in range(lanes)]
        )
    return result
