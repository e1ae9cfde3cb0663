"""Says why a step is illegal, in the user's own terms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from polyopt.errors import IllegalTransform, Witness
from polyopt.model.analysis.reductions import is_float_product
from polyopt.model.body import run_of
from polyopt.model.statement import Statement
from polyopt.model.tree import LoopKind
from polyopt.schedule.diagnostics.witness import Makers, find_witness, smallest_example
from polyopt.schedule.legality.violation import Fault, Violation
from polyopt.schedule.nest import Nest
from polyopt.schedule.script import Step, format_script

_VERBS = {"flow": ("write", "read"), "anti": ("read", "overwrite"), "output": ("write", "overwrite")}


def refusal(nest: Nest, step: Step, violation: Violation, repair: Sequence[Step] | None) -> IllegalTransform:
    if violation.fault is Fault.SIMULTANEOUS:
        return IllegalTransform(f"{step} is illegal: {_simultaneous(nest, violation)}")
    witness, makers = find_witness(nest, violation)
    story = _story(violation, witness, makers)
    lines = [f"{step} {_verdict(violation)}.", *story, _consequence(violation, witness)]
    script = format_script(repair) if repair else None
    if script:
        lines += ["This is legal instead:", f"    {script}"]
    return IllegalTransform("\n".join(lines), witness, script)


def obstacle(nest: Nest, violation: Violation) -> str:
    """The gist of a refusal, as one clause."""
    events = _events(violation, *find_witness(nest, violation))
    is_plain = violation.fault in (Fault.CONCURRENT, Fault.REVERSED, Fault.EXPOSED)
    return events if is_plain else f"that {_verdict(violation)}"


def _simultaneous(nest: Nest, violation: Violation) -> str:
    statement = violation.first
    example = smallest_example(violation.pairs.wrap(), nest.program)
    count = len(statement.iterators)
    one, other = (
        _instance(statement, (statement.name, values))
        for values in (example.point[:count], example.point[count:])
    )
    return f"it gives {one} and {other} the same time{_sizes(example.sizes, ' when ')}; each needs its own."


def _verdict(violation: Violation) -> str:
    if violation.fault is Fault.REASSOCIATED and is_float_product(violation.first.reduction):
        return "would reorder a floating-point product, which could then overflow or underflow"
    if violation.fault is Fault.REASSOCIATED:
        return f"would reassociate a floating-point {_reduction_name(violation)}, which strict_fp forbids"
    if violation.fault in (Fault.SCATTERED, Fault.INTERLEAVED):
        return f"cannot spread this {_reduction_name(violation)} over the lanes of a vector"
    return "would change the result"


def _events(violation: Violation, witness: Witness, makers: Makers) -> str:
    def act(statement: Statement, instance: tuple[str, tuple[int, ...]], side: int, verb: str) -> str:
        who, maker = _instance(statement, instance), makers[side]
        if not run_of(statement) and not _is_guessed(statement, witness):
            return f"{who} {verb.replace(' ', 's ') if ' ' in verb else verb + 's'}"
        if run_of(statement) and maker and maker.name != instance[0] and not maker.is_jump:
            who = f"{maker.name} in {who}"
        return f"{who} may {verb}"

    earlier, later = ("update", "update") if violation.reducing else _VERBS[witness.kind]
    is_exposed = violation.fault is Fault.EXPOSED
    first = act(violation.first, witness.source, 0, "accumulate into" if is_exposed else earlier)
    second = act(violation.second, witness.sink, 1, later)
    return f"{first} {_element(witness)}, and {'later ' * (not is_exposed)}{second} it"


def _story(violation: Violation, witness: Witness, makers: Makers) -> list[str]:
    """The two instances, as the source runs them. A statement in a body stands under its header."""
    events = _events(violation, witness, makers)
    sizes = _sizes(witness.params, "With ")
    lines, guessed = [f"{sizes}, {events}:" if sizes else f"{events}:"], []
    sides = zip((violation.first, violation.second), (witness.source, witness.sink), makers, strict=True)
    for statement, (name, _), maker in sides:
        places = [(name, statement.location)]
        if maker is None:
            guessed.append(name)
        elif run_of(statement) and maker.name != name:
            places.append(("  " + (" " * len(name) if maker.is_jump else maker.name), maker.location))
        lines += [f"    {label}  {at}: {at.text.strip()}".rstrip(": ") for label, at in places if at]
    if guessed:
        lines.append(
            f"A subscript of {witness.array} that varies inside {guessed[0]} stands for its whole axis."
        )
    elif any(maker and _is_guessed(maker, witness) for maker in makers):
        lines.append(f"A subscript of {witness.array} that is not affine stands for its whole axis.")
    return list(dict.fromkeys(lines))


def _is_guessed(statement: Statement, witness: Witness) -> bool:
    return any(each.array == witness.array and not each.exact for each in statement.accesses)


def _consequence(violation: Violation, witness: Witness) -> str:
    loop, element = violation.loop, _element(witness)
    if violation.consequence:
        return violation.consequence
    if loop is None:
        return f"The new order of statements would run {witness.sink[0]} first."
    name = repr(loop.name)
    units = "lanes" if loop.kind is LoopKind.VECTOR else "threads"
    match violation.fault:
        case Fault.CONCURRENT if loop.kind is LoopKind.VECTOR:
            return f"They may fall into one vector of {name}, whose {loop.width} lanes run together."
        case Fault.CONCURRENT:
            return f"They are different iterations of the parallel loop {name}, so either could run first."
        case Fault.REASSOCIATED if loop.kind in (LoopKind.PARALLEL, LoopKind.VECTOR):
            return (
                f"The {units} of {name} would round their partial results apart. Without strict_fp they may."
            )
        case Fault.REASSOCIATED if not is_float_product(violation.first.reduction):
            return f"The loop {name} would run them the other way round. Without strict_fp it may."
        case Fault.EXPOSED:
            return (
                f"The {units} of {name} keep partial results, so {element} is complete only after that loop."
            )
        case Fault.SCATTERED:
            return f"The lanes of {name} would have to share one accumulator, or else never meet."
        case Fault.INTERLEAVED:
            return f"The order of its items matters, and the lanes of {name} would lose it."
    return f"The loop {name} would run them the other way round."


def _reduction_name(violation: Violation) -> str:
    return violation.first.reduction.name if violation.first.reduction else "reduction"


def _instance(statement: Statement, instance: tuple[str, tuple[int, ...]]) -> str:
    name, values = instance
    where = ", ".join(f"{i}={value}" for i, value in zip(statement.iterators, values, strict=True))
    return f"{name}({where})" if where else name


def _element(witness: Witness) -> str:
    return f"{witness.array}[{', '.join(map(str, witness.element))}]" if witness.element else witness.array


def _sizes(sizes: Mapping[str, int], lead: str) -> str:
    return lead + ", ".join(f"{name}={value}" for name, value in sizes.items()) if sizes else ""
