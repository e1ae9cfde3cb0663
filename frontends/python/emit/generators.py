"""Random bits as pure functions, so that loops which draw them can run in any order.

The bits are SplitMix64's output for the state `key + site * s + sum(counter[d] * m[d])`. The site numbers
each call as it is inlined or unrolled. The counters are the variables of the loops round it, and then the
position in the array that is drawn. Along the first this is SplitMix64 itself. Each `m[d]` is the last times
a multiplier that is good in the spectral test, so two sets of counters meet only if they are far apart.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.values.tensors import Tensor, axes
from polyopt.model.convention import Place
from polyopt.model.dtypes import INDEX, DType
from polyopt.model.expr import Expr, Var, cast, const, op
from polyopt.model.program import Array, Role
from polyopt.model.random_states import RandomApi

BITS = DType.UINT64
MULTIPLIER = 0xD1342543DE82EF95  # Steele and Vigna's
_GOLDEN = 0x9E3779B97F4A7C15
_PER_SITE, _PER_SEED = 0x6A09E667F3BCC909, 0xBB67AE8584CAA73B  # the fractions of the roots of 2 and 3


def advanced(state: Expr, count: Expr, step: int) -> Expr:
    return op("advance", state, cast(count, BITS), const(step, BITS))


class Generator:
    """A source of random numbers. One that the caller has is at `place`; `declare` then names its seed."""

    def __init__(
        self, out: Emitter, api: RandomApi, place: Place | None = None, declare: Callable[[], str] = str
    ) -> None:
        self.api, self.place = api, place
        self.last_seed: Tensor | None = None  # to hand back to the caller's generator; negative for none
        self._out, self._declare = out, declare
        self._key: Expr | None = None  # a variable, if the kernel seeds it
        self._sites = 0
        self._depth = 0  # of the last `seed`, so that the draws after it are alike in any number of loops

    @cached_property
    def _hidden_seed(self) -> Expr:
        return self._out.builder.declare(Array(self._declare(), INDEX, (), Role.SCALAR)).at()

    def bits(self, rank: int) -> Expr:
        """New bits for each element of an array, at each visit to the current place."""
        offset = const(self._sites * _PER_SITE, BITS)
        self._sites += 1
        state = advanced(offset, *((self._key, 1) if self._key else (self._hidden_seed, _PER_SEED)))
        return op("splitmix", self._along(state, [*self._counters(), *axes(rank)], 1))

    def prepare_to_be_seeded(self) -> None:
        """Call it before any statement. A seed may then be set in a branch or a loop."""
        self._key = self._out.allocate("random_key", BITS, ()).expr
        first = advanced(const(0, BITS), self._hidden_seed, _PER_SEED)
        self._out.emit([self._key], [first], name="random_key_init")
        if self._out.facts.seeded.get((self.place, "outside loops")):
            self.last_seed = self._out.allocate("last_seed", INDEX, ())
            self._out.emit([self.last_seed.expr], [const(-1)], name="last_seed_init")

    def seed(self, words: Sequence[Expr]) -> None:
        """The key takes away the present site and counters, so that equal seeds give equal draws."""
        out, counters = self._out, self._counters()
        is_kept = self.place is not None and not counters and len(words) == 1
        for fact in [self.place] * (self.place is not None) + [(self.place, "outside loops")] * is_kept:
            out.facts.learn(out.facts.seeded, fact, True)
        key: Expr = const(list(RandomApi).index(self.api) + 1, BITS)
        for word in words:
            key = op("splitmix", advanced(key, word, _GOLDEN))
        self._depth = len(counters)
        key = self._along(key, counters, -1)
        self._key = self._key or out.allocate("random_key", BITS, ()).expr
        out.emit([self._key], [advanced(key, const(self._sites), -_PER_SITE) if self._sites else key])
        if is_kept and self.last_seed:
            out.emit([self.last_seed.expr], [cast(words[0], INDEX)], "kept")

    def _counters(self) -> list[Expr]:
        return list(map(Var, self._out.builder.counters))

    def _along(self, state: Expr, counters: Sequence[Expr], sign: int) -> Expr:
        for depth, counter in enumerate(counters):
            state = advanced(state, counter, sign * _GOLDEN * pow(MULTIPLIER, depth - self._depth, 2**64))
        return state
