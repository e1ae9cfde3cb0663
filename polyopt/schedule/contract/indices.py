"""Changes the iterators of a sum until each is either kept in the result or summed, and starts at 0.

    x[k // 8 * 4 + c]                                   k = 8 * k_0 + k_1
    out[2 * y + r] += x[y] * w[r]                       r = 2 * r_0 + r_1,  y = y_0 - r_0
    if (y - r) % 2 == 0: out[y] += x[(y - r) // 2]      r = 2 * r_0 + r_1,  y = 2 * y_0 + r_1

The last two are one convolution for each phase `r_1`, with the taps `r_0`.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, permutations

import islpy as isl

from polyopt.errors import ScheduleError
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import (
    COMPARISONS,
    Const,
    Expr,
    Load,
    Op,
    Select,
    Var,
    const,
    loads,
    op,
    rewrite,
    substitute,
    walk,
)
from polyopt.model.linear import Linear, Ranges, evaluate, linear, simplify
from polyopt.model.polyhedra.affine import PARAM, SET, Scope, isl_name, tuple_map
from polyopt.model.program import fresh_name

MOST_CHANGES = 12


def points_where(name: str, indices: Sequence[str], constraints: Iterable[Linear]) -> isl.Set:
    """The points at which no constraint is negative."""

    def text(form: Linear) -> str:
        terms = (f"{factor} * {isl_name(name_of(atom))}" for atom, factor in form.terms.items())
        return f"{' + '.join([*terms, str(form.constant)])} >= 0"

    space = f"{isl_name(name) if name else ''}[{', '.join(map(isl_name, indices))}]"
    return isl.Set(f"{{ {space} : {' and '.join(map(text, constraints)) or 'true'} }}")


def constraints_of(points: isl.Set, indices: Sequence[str]) -> list[Linear] | None:
    """The inverse, or None if the points are not all those of a polyhedron."""
    hull = points.remove_divs().coalesce()
    if hull.n_basic_set() != 1 or not hull.is_subset(points):
        return None
    found = []
    for each in hull.get_basic_sets()[0].get_constraints():
        factors = {Var(name): each.get_coefficient_val(SET, n).to_python() for n, name in enumerate(indices)}
        form = Linear({atom: n for atom, n in factors.items() if n}, each.get_constant_val().to_python())
        found += [form, form * -1] if each.is_equality() else [form]
    return found


def below(index: Expr, extent: int) -> list[Linear]:
    """The constraints for `0 <= index < extent`."""
    return [linear(index), Linear({}, extent - 1) - linear(index)]


def name_of(atom: Expr) -> str:
    assert isinstance(atom, Var)
    return atom.name


def index_forms(*roots: Expr) -> Iterator[Linear]:
    """The linear combinations of variables that the expressions depend on."""
    for node in roots:
        if isinstance(node, Op) and node.name in COMPARISONS and node.args[0].dtype is INDEX:
            form = linear(node.args[0]) - linear(node.args[1])
        elif node.dtype is INDEX:
            form = linear(node)
        else:
            yield from index_forms(*node.children)
            continue
        yield Linear({atom: n for atom, n in form.terms.items() if isinstance(atom, Var)})
        yield from index_forms(*(child for atom in form.terms for child in atom.children))


@dataclass(frozen=True)
class Terms:
    """`target += factors[0] * factors[1]` at each of the `points`."""

    indices: tuple[str, ...]
    points: isl.Set
    target: Load
    factors: tuple[Expr, ...]
    phases: frozenset[str] = frozenset()

    @cached_property
    def bounds(self) -> dict[str, tuple[int, int]]:
        return bounds_of(self.points, self.indices)

    def extent(self, index: str) -> int:
        return self.bounds[index][1] - self.bounds[index][0] + 1

    def changed(self, values: Mapping[str, Expr], new: Mapping[str, Sequence[str]], *facts: Linear) -> Terms:
        """With `values` for some indices, whose places the `new` ones take."""
        indices = tuple(name for old in self.indices for name in new.get(old, [old]))
        scope, space = Scope("", indices), points_where("", indices, facts)
        old = tuple_map(space, (scope.value(values.get(name, Var(name))) for name in self.indices))
        result = replace(self, indices=indices, points=old.intersect_range(self.points).domain().coalesce())
        ranges: Ranges = {Var(name): ends for name, ends in result.bounds.items()}
        new_exprs = (simplify(substitute(e, values), ranges) for e in (self.target, *self.factors))
        target, *factors = (simplify(rewrite(e, result.linearised)) for e in new_exprs)
        assert isinstance(target, Load)
        return replace(result, target=target, factors=tuple(factors))

    def linearised(self, node: Expr) -> Expr:
        """A division or a choice as a linear form, if it is one in the box: `(k + 1) // 2` from 0 to 1."""
        is_piecewise = isinstance(node, Select) or (isinstance(node, Op) and node.name in ("floordiv", "mod"))
        value = Scope("", self.indices).value(node) if is_piecewise and node.variables else None
        if value is None:
            return node
        first = {name: low for name, (low, _) in self.bounds.items()}
        guess: Expr = const(start := evaluate(node, first))
        for name in sorted(node.variables):
            guess += (Var(name) - first[name]) * (evaluate(node, first | {name: first[name] + 1}) - start)
        sides = (below(Var(name) - first[name], self.extent(name)) for name in self.indices)
        box = points_where("", self.indices, chain.from_iterable(sides))
        return guess if box.is_subset(value.eq_set(Scope("", self.indices).value(guess))) else node


def bounds_of(points: isl.Set, indices: Sequence[str]) -> dict[str, tuple[int, int]]:
    ends = [(points.dim_min_val(n), points.dim_max_val(n)) for n in range(len(indices))]
    if points.dim(PARAM) or not all(end.is_int() for pair in ends for end in pair):
        raise ScheduleError("its loops need constant bounds; specialize the sizes first")
    return {
        name: (low.to_python(), high.to_python()) for name, (low, high) in zip(indices, ends, strict=True)
    }


def normalised(terms: Terms, taken: Collection[str]) -> Terms:
    terms = _without_fixed(terms)
    for _ in range(MOST_CHANGES):
        names = {*taken, *terms.indices}
        changed = (
            _shifted(terms) or _digits(terms, names) or _gathered(terms, names) or _scattered(terms, names)
        )
        changed = changed or _groups(terms) or _taps(terms) or _lined_up(terms)
        if changed is None:
            break
        terms = _without_fixed(changed)
    return terms


def from_zero(terms: Terms, bounds: Mapping[str, tuple[int, int]]) -> Terms:
    starts = {name: Var(name) + low for name, (low, _) in bounds.items() if low}
    return terms.changed(starts, {}) if starts else terms


def _without_fixed(terms: Terms) -> Terms:
    fixed = {name: const(low) for name, (low, high) in terms.bounds.items() if low == high}
    return terms.changed(fixed, dict.fromkeys(fixed, ())) if fixed else terms


def _divisions(*roots: Expr) -> Iterator[tuple[Linear, int]]:
    for node in walk(*roots):
        match node:
            case Op("floordiv" | "mod", (value, Const(divisor))) if node.dtype is INDEX and divisor > 1:
                if all(isinstance(atom, Var) for atom in linear(value).terms):
                    yield linear(value), divisor


def _halves(name: str, taken: Collection[str]) -> tuple[Var, Var]:
    return Var(fresh_name(f"{name}_0", taken)), Var(fresh_name(f"{name}_1", taken))


def _shifted(terms: Terms) -> Terms | None:
    """The elements of a slice that starts at `max(0, 1 - r)` are counted as those of the whole array."""
    for form in map(linear, terms.target.indices):
        plain = [atom for atom in form.terms if isinstance(atom, Var)]
        if len(plain) == 1 < len(form.terms) and form.coefficient(plain[0]) == 1:
            return _counted_by(terms, plain[0], form)
    return None


def _digits(terms: Terms, taken: Collection[str]) -> Terms | None:
    """An index that is divided becomes its quotient and its remainder."""
    periods = [
        (divisor // math.gcd(divisor, factor), name_of(atom))
        for form, divisor in _divisions(terms.target, *terms.factors)
        for atom, factor in form.terms.items()
        if len(form.terms) == 1
    ]
    for period, name in sorted(periods, reverse=True):
        if 1 < period < terms.extent(name):
            high, low = _halves(name, taken)
            value = high * period + low + terms.bounds[name][0]
            return terms.changed({name: value}, {name: [high.name, low.name]}, *below(low, period))
    return None


def _gathered(terms: Terms, taken: Collection[str]) -> Terms | None:
    """Only the taps of one phase pass a test such as `(y - r) % 2 == 0`."""
    for form, step in _divisions(*terms.factors):
        kept = [atom for atom in form.terms if atom.variables <= terms.target.variables]
        if len(form.terms) != 2 or len(kept) != 1 or form.terms[kept[0]] != 1:
            continue
        ((tap, dilation),) = form.without(kept[0]).terms.items()
        is_whole = Scope("", terms.indices).where(op("eq", form.expr() % step, const(0)))
        if math.gcd(step, dilation) == 1 and terms.points.is_subset(is_whole):
            value = kept[0] * step - _halves(name_of(tap), taken)[1] * dilation - form.constant
            return _in_phases(terms, name_of(kept[0]), value, name_of(tap), step, taken)
    return None


def _scattered(terms: Terms, taken: Collection[str]) -> Terms | None:
    """Where windows of the target overlap, the sum is taken for one element at a time."""
    for form in map(linear, terms.target.indices):
        if len(form.terms) != 2 or not all(isinstance(atom, Var) for atom in form.terms):
            continue
        short, long = sorted(form.terms, key=lambda atom: abs(form.terms[atom]))
        if (terms.extent(name_of(short)) - 1) * abs(form.terms[short]) < abs(form.terms[long]):
            continue
        tap, position = sorted(
            form.terms, key=lambda atom: terms.extent(name_of(atom)) * abs(form.terms[atom])
        )
        divisor = math.gcd(*form.terms.values()) * (1 if form.terms[position] > 0 else -1)
        step, dilation = form.terms[position] // divisor, form.terms[tap] // divisor
        value = position - _halves(name_of(tap), taken)[0] * dilation
        return _in_phases(terms, name_of(position), value, name_of(tap), step, taken)
    return None


def _in_phases(
    terms: Terms, position: str, value: Expr, tap: str, step: int, taken: Collection[str]
) -> Terms:
    high, low = _halves(tap, taken)
    values = {position: value, tap: high * step + low}
    changed = terms.changed(values, {tap: [high.name, low.name]}, *below(low, step))
    return replace(changed, phases=changed.phases | {low.name})


def _taps(terms: Terms) -> Terms | None:
    """A sum over the rows `i` near `y`, with the weights `w[i - y]`, runs over the weights instead."""
    for form in (linear(index) for load in loads(*terms.factors) for index in load.indices):
        summed = [atom for atom in form.terms if not atom.variables <= terms.target.variables]
        is_plain = len(form.terms) == 2 and all(isinstance(atom, Var) for atom in form.terms)
        for index in (atom for atom in summed if is_plain and abs(form.terms[atom]) == 1):
            is_tap = len(summed) == 1 or _span(terms, form) <= max(map(abs, form.terms.values()))
            if is_tap and _span(terms, form) < terms.extent(name_of(index)):
                return _counted_by(terms, index, form)
    return None


def _groups(terms: Terms) -> Terms | None:
    """An index in `range(8 * g, 8 * g + 8)` counts from the start of its group instead."""
    for form in constraints_of(terms.points, terms.indices) or ():
        for index, group in permutations(form.terms) if len(form.terms) == 2 else ():
            is_kept = index.variables <= terms.target.variables
            if is_kept and abs(form.terms[index]) == 1 and _span(terms, form) <= abs(form.terms[group]):
                return _counted_by(terms, index, form * form.terms[index])
    return None


def _lined_up(terms: Terms) -> Terms | None:
    """If the positions of one phase start and end one later than the other's, they count from there."""
    for form in map(linear, terms.target.indices):
        for position, phase in permutations(form.terms) if len(form.terms) == 2 else ():
            if isinstance(position, Var) and phase.variables <= terms.phases:
                for moved in linear(position + phase), linear(position - phase):
                    if _span(terms, moved) < terms.extent(position.name):
                        return _counted_by(terms, position, moved)
    return None


def _span(terms: Terms, form: Linear) -> int:
    values = tuple_map(terms.points, [Scope("", terms.indices).value(form.expr())]).range()
    ((low, high),) = bounds_of(values, [""]).values()
    return high - low + 1


def _counted_by(terms: Terms, index: Expr, form: Linear) -> Terms:
    """The index now stands for the form, in which it has the factor 1 or -1."""
    return terms.changed({name_of(index): (index - form.without(index).expr()) * form.terms[index]}, {})
