"""The methods of lists and deques, and `heapq`, in terms of subscripts, `append` and `pop`."""

from __future__ import annotations

import heapq
from typing import Any

import numpy as np

from polyopt.errors import SourceError
from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.integers import as_index
from polyopt.frontends.python.emit.lists import GrowingList, List, is_new
from polyopt.frontends.python.emit.stores import store
from polyopt.frontends.python.kernels.registry import Number, implements, intrinsic
from polyopt.frontends.python.values.tensors import Value, python_number
from polyopt.model.resizing import Resize

Items = Any
Item = Any
_LEAST_WASTE = 4096  # items in front of a queue, before it is moved up


@intrinsic
def put(out: Emitter, items: List, position: Value, item: Value, may_copy: bool) -> None:
    if not (may_copy or is_new(out, item)):
        raise SourceError(
            "the rows of a list cannot be shared with each other or with another name: make each anew, "
            "as in `[[0] * n for _ in range(m)]` or `[row.copy() for row in rows]`"
        )
    items.fill(position, item)


@intrinsic
def take(out: Emitter, items: List, is_first: bool) -> Value:
    return items.growing(has_head=is_first).pop(is_first)


@intrinsic
def room_in_front(out: Emitter, items: List) -> Value:
    return python_number(items.growing(has_head=True).head)


@intrinsic
def move_ends(out: Emitter, items: GrowingList, at_head: Value, at_end: Value, grows: bool = False) -> None:
    """Moves each end by so many places."""
    head, end = (as_index(out, each, "a count") for each in (at_head, at_end))
    items.move_ends(items.head + head, items.end + end, Resize.KEEP if grows else None)


@intrinsic
def overwrite(out: Emitter, items: List, values: Value) -> None:
    for column in items.columns():
        store(out, column, values)


@intrinsic
def has_tuples(out: Emitter, items: List) -> bool:
    return items.facts.layout is not None


@implements("tolist")
def copy(items: Items) -> Items:
    return [item for item in items]  # noqa: C416


def part(items: Items, key: slice) -> Items:
    return [items[position] for position in np.arange(len(items))[key]]


def filled(item: Item, times: Number) -> Items:
    return [item for _ in range(times)]


def repeated(items: Items, times: Number) -> Items:
    return [item for _ in range(times) for item in items]


def joined(first: Items, second: Items) -> Items:
    made = list(first)
    extend(made, second)
    return made


def replace_all(items: Items, others: Items) -> None:
    items.clear()
    extend(items, others)


def extend(items: Items, others: Items) -> None:
    for item in others:
        items.append(item)


def pop_first(items: Items) -> Item:
    item = take(items, True)
    waste = room_in_front(items)
    if waste > _LEAST_WASTE and waste > 4 * len(items):
        count = len(items)
        move_ends(items, -waste, 0)
        _move(items, waste, 0, count)
        move_ends(items, 0, -waste)
    return item


def move_last_to_front(items: Items) -> None:
    item = items.pop()
    if room_in_front(items) == 0:
        count = len(items)
        move_ends(items, 0, count + 8, True)
        _move(items, 0, count + 8, count)
        move_ends(items, count + 8, 0)
    move_ends(items, -1, 0)
    items[0] = item


def _move(items: Items, source: Number, target: Number, count: Number) -> None:
    """Upwards, so the target must not begin inside the source."""
    done = 0
    while done < count:
        items[target + done] = items[source + done]
        done += 1


def pop_at(items: Items, index: Number) -> Item:
    item = items[index]
    position = index + len(items) if index < 0 else index
    _move(items, position + 1, position, len(items) - position - 1)
    items.pop()
    return item


def insert(items: Items, index: Number, item: Item) -> None:
    count = len(items)
    position = max(index + count, 0) if index < 0 else min(index, count)
    items.append(item)
    while count > position:
        items[count] = items[count - 1]
        count -= 1
    items[position] = item


def index(items: Items, wanted: Item) -> Number:
    for position, item in enumerate(items):
        if item == wanted:
            return position
    raise ValueError("the item is not in the list")


def remove(items: Items, wanted: Item) -> None:
    pop_at(items, index(items, wanted))


def contains(items: Items, wanted: Item) -> bool:
    for item in items:  # noqa: SIM110
        if item == wanted:
            return True
    return False


def count(items: Items, wanted: Item) -> Number:
    return sum(1 for item in items if item == wanted)


def are_equal(first: Items, second: Items) -> bool:
    return len(first) == len(second) and all(one == other for one, other in zip(first, second))  # noqa: B905


def reverse(items: Items) -> None:
    last = len(items) - 1
    for position in range(len(items) // 2):
        items[position], items[last - position] = items[last - position], items[position]


def total(items: Items, start: Number = 0) -> Number:
    for item in items:
        start += item
    return start


def least(items: Items, /, *, default: Item = None) -> Item:
    if default is not None and not items:
        return default
    if not items:
        raise ValueError("an empty list has no minimum")
    found = items[0]
    for item in items:
        if item < found:
            found = item
    return found


def greatest(items: Items, /, *, default: Item = None) -> Item:
    if default is not None and not items:
        return default
    if not items:
        raise ValueError("an empty list has no maximum")
    found = items[0]
    for item in items:
        if item > found:
            found = item
    return found


def sort(items: Items, reverse: bool) -> None:
    if has_tuples(items):
        heap = list(items)
        heapify(heap)
        for position in range(len(items)):
            items[-1 - position if reverse else position] = heappop(heap)
    else:
        values = np.sort(np.array(items))
        overwrite(items, values[::-1] if reverse else values)


# The heaps are arranged just as `heapq` arranges them.


def _sift_up(heap: Items, top: Number, position: Number, item: Item) -> None:
    while position > top:
        parent = (position - 1) >> 1
        above = heap[parent]
        if not item < above:
            break
        heap[position] = above
        position = parent
    heap[position] = item


def _sift_down(heap: Items, top: Number, item: Item) -> None:
    """The hole at `top` sinks to a leaf, and the item rises from there."""
    position, last = top, len(heap) - 1
    child = 2 * position + 1
    while child < last:
        child += int(not heap[child] < heap[child + 1])
        heap[position] = heap[child]
        position = child
        child = 2 * position + 1
    if child == last:
        heap[position] = heap[child]
        position = child
    _sift_up(heap, top, position, item)


@implements(heapq.heappush)
def heappush(heap: Items, item: Item, /) -> None:
    heap.append(item)
    _sift_up(heap, 0, len(heap) - 1, item)


@implements(heapq.heappop)
def heappop(heap: Items, /) -> Item:
    smallest = heap[0]
    item = heap.pop()
    if heap:
        _sift_down(heap, 0, item)
    return smallest


@implements(heapq.heapreplace)
def heapreplace(heap: Items, item: Item, /) -> Item:
    smallest = heap[0]
    _sift_down(heap, 0, item)
    return smallest


@implements(heapq.heappushpop)
def heappushpop(heap: Items, item: Item, /) -> Item:
    if heap and heap[0] < item:
        item = heapreplace(heap, item)
    return item


@implements(heapq.heapify)
def heapify(heap: Items, /) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        _sift_down(heap, top, heap[top])
