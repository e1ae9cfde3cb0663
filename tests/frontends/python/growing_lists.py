"""Kernels with lists. Each takes floats `x` and small integers `k`, of one length."""

import heapq
from collections import deque

import numpy as np

KERNELS = {}


def case(function):
    KERNELS[function.__name__] = function
    return function


@case
def peaks(x, k):
    found, pairs = [], []
    for i in range(1, len(x) - 1):
        if x[i - 1] < x[i] > x[i + 1]:
            found.append(i)
            pairs += [(k[i], x[i])]
    return found, pairs, np.array(found, np.int64) * 2, sum(found), 3 in found, x[found], []


@case
def next_greater(x, k):
    answer, stack = np.full(len(x), -1), []
    for i, value in enumerate(x):
        while stack and stack[-1][1] < value:
            j, _ = stack.pop()
            answer[j] = i
        stack.append((i, value))
    return answer


@case
def levels(x, k):
    """From each start, in a list of its own."""
    depths = np.zeros(len(k), np.int64)
    for start in range(len(k)):
        seen, frontier = [False] * len(k), [start]
        while frontier:
            following = []
            for v in frontier:
                for w in (v * 2 + k[v]) % len(k), v // 3:
                    if not seen[w]:
                        seen[w] = True
                        following.append(w)
            frontier = following
            depths[start] += 1
    return depths


@case
def swapped(x, k):
    now, later, total = list(k), [], 0
    while len(now) > 1:
        for i in range(0, len(now) - 1, 2):
            later.append(now[i] + now[i + 1] * 2)
        now, later = later, now
        total += later[0]
        later.clear()
    return now, total


@case
def growing_as_it_runs(x, k):
    queue = [1]
    for n, item in enumerate(queue):
        if n < len(k) and k[n] > 1:
            queue.extend([item + 1, item + k[n]])
    return queue


@case
def window(x, k):
    held, total = deque(), 0.0
    for step in range(len(x) * 300):
        if k[step % len(k)] == 0:
            held.appendleft(step * 0.5)
        held.append(x[step % len(x)])
        while len(held) > 5:
            total += held.popleft() * (step % 3)
    return total, list(held)


@case
def heaps(x, k):
    heap = [(k[i], x[i]) for i in range(len(x) // 2)]
    heapq.heapify(heap)
    order = []
    for i in range(len(x) // 2, len(x)):
        heapq.heappush(heap, (k[i], x[i]))
        if i % 2:
            order.append(heapq.heappop(heap)[1])
    return order, heap


@case
def comprehensions(x, k):
    table = [[0] * 3 for _ in range(len(k) + 1)]
    for i, key in enumerate(k):
        table[i + 1][key % 3] += table[i][key % 2] + 1
    squares = np.array([[i * value for i in range(2)] for value in x]).reshape(-1)
    odd = [(i, j) for i in range(len(k)) if k[i] % 2 for j in range(k[i] // 4)]
    return table, squares, odd, max([value * value for value in x] + [-1.0]), list(k)[1::2]


@case
def edited(x, k):
    items = k.tolist() + [4, 5]
    items.insert(k.sum() % 5 - 2, 7)
    items.remove(4)
    taken = items.pop(len(items) // 2)
    items.reverse()
    items[0], items[-1] = items[-1], items[0] + items.count(3)
    return items, taken, items == [5, 7]


@case
def never_filled(x, k):
    none = []
    return x[none], np.array(none, np.int32), np.concatenate((none, k)), max(none, default=k.sum())
