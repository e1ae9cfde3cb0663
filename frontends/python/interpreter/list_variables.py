"""List variables that several assignments reach. As with arrays, each web of them copies into one list."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from polyopt.frontends.python.emit.emitter import Emitter
from polyopt.frontends.python.emit.lists import List, learn, new_list
from polyopt.frontends.python.interpreter.copies import Copies, identity, two_names
from polyopt.frontends.python.kernels import lists as kernels
from polyopt.frontends.python.values.tensors import Origin, Site


class ListVariables:
    def __init__(self, out: Emitter, copies: Copies) -> None:
        self._out, self._copies = out, copies
        self._cells: dict[Site, List] = {}

    def note_name(self, made: Site, assignment: Site) -> None:
        """The next pass gives a list's arrays the name that the user first gives it."""
        if isinstance(target := assignment[-2], ast.Name) and not self._out.in_library:
            self._out.facts.list_names.setdefault(made, target.id)

    def named(self, site: Site, items: List) -> List:
        """A list for a name that only this assignment reaches. It must outlast a change of another name."""
        out = self._out
        if site in out.facts.materialised:
            return self._copied(site, items, self._new(site, site))
        if all(items.identity is not cell.identity for cell in self._cells.values()):
            return items
        return items.watched(
            Origin(site, out.time, frozenset({identity(items.counters[0])}), len(out.loops), True)
        )

    def store(self, site: Site, items: List) -> List:
        out, web = self._out, self._out.facts.webs[site]
        if web not in self._cells:
            cell = self._cells[web] = self._new(web, site)
            is_carried = any(out.facts.webs[each] == web for each in out.facts.carried)
            for name in (*cell.counters, *cell.arrays) if is_carried else ():
                out.builder.keep_between_iterations(name)
                self._copies.carried.add(name)
        cell = self._cells[web]
        return cell if items.identity is cell.identity else self._copied(site, items, cell)

    def _new(self, key: Site, site: Site) -> List:
        place = (*key, "copy")
        learn(self._out, place, False, grows=True)
        self.note_name(place, site)
        return new_list(self._out, place)

    def _copied(self, site: Site, items: List, cell: List) -> List:
        start, own, others = self._out.time, [*cell.counters, *cell.arrays], [*items.counters, *items.arrays]
        self._out.inline(kernels.replace_all, cell, items.steady())
        self._copies.note_rebound(own, start)
        if others:
            self._copies.note_copy(others, own, two_names(site[-1], "lists"), site)
        return cell

    def shared(self, sites: list[Site], lists: Sequence[List], may_be_unset: bool) -> List:
        """What a use gives that these assignments reach."""
        facts = self._out.facts
        if all(each.identity is lists[0].identity and each.is_in_scope() for each in lists):
            return lists[0]
        facts.unite(sites)
        if may_be_unset:
            facts.learn(facts.carried, sites[0], True)
        return self._cells.get(facts.webs[sites[0]], lists[0])
