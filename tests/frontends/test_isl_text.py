import islpy as isl
import pytest

import polyopt as po
from polyopt.frontends.isl_text import load_isl

DOMAIN = "[n] -> { S[i, j] : 0 < i < n and 0 <= j < n - 1; T[i] : 0 <= i < n }"
READS = "{ S[i, j] -> A[i - 1, j + 1]; T[i] -> A[i, i] }"
WRITES = "{ S[i, j] -> A[i, j]; T[i] -> x[i] }"
TREE = f"""
domain: "{DOMAIN}"
child:
  schedule: "[{{ S[i, j] -> [(i)]; T[i] -> [(i)] }}]"
  child:
    sequence:
    - filter: "{{ T[i] }}"
    - filter: "{{ S[i, j] }}"
"""


def trace(schedule, n=3):
    """The instances in the order in which the printed nest runs them."""
    seen = []
    namespace = {name: lambda *at, name=name: seen.append(name + "".join(map(str, at))) for name in "ST"}
    exec(str(schedule), namespace)
    namespace[schedule.program.name](n, *[None] * len(schedule.program.arrays))
    return " ".join(seen)


@pytest.mark.parametrize(
    ("schedule", "order"),
    [
        (None, "S10 S11 S20 S21 T0 T1 T2"),
        ("{ S[i, j] -> [1, j, i]; T[i] -> [0, -i, 0] }", "T2 T1 T0 S10 S20 S11 S21"),
        ("{ S[i, j] -> [i]; T[i] -> [i] }", "T0 S10 S11 T1 S20 S21 T2"),
        (isl.UnionMap("[n] -> { S[i, j] -> [i + j, i]; T[i] -> [n - i] }"), "T2 S10 T1 S11 S20 T0 S21"),
        (TREE, "T0 T1 S10 S11 T2 S20 S21"),
        (isl.Schedule(TREE), "T0 T1 S10 S11 T2 S20 S21"),
    ],
    ids=["none", "map", "ties", "object", "tree", "tree object"],
)
def test_the_schedule_gives_the_order(schedule, order):
    assert trace(po.Schedule(po.from_isl(DOMAIN, READS, WRITES, schedule))) == order


def test_dependences_and_legality():
    p = po.from_isl(domain=DOMAIN, reads=READS, writes=WRITES)
    own = p.dependences()[0]
    expected = isl.Map("[n] -> { S[i, j] -> S[i + 1, j - 1] : 0 < i < n - 1 and 0 < j < n - 1 }")
    assert (own.kind, own.array) == ("flow", "A") and own.relation.is_equal(expected)
    with pytest.raises(po.IllegalTransform) as refused:
        po.Schedule(p).reorder("j", "S.i")
    assert (refused.value.witness.source, refused.value.witness.sink) == (("S", (1, 1)), ("S", (2, 0)))
    tiled = po.Schedule(p).skew("j", "S.i").tile({"S.i": 2, "j": 2})
    again = po.from_isl(DOMAIN, schedule=tiled.emit("isl"))
    assert trace(po.Schedule(again), 7) == trace(tiled, 7) != trace(po.Schedule(p), 7)
    assert sorted(trace(po.auto(p), 7).split()) == sorted(trace(tiled, 7).split())


def test_a_file(tmp_path):
    path = tmp_path / "2d-wave.isl"
    lines = [
        "\ufeff# a comment { ",
        f"Domain := {DOMAIN};",
        f"reads:\n  {READS}  # more",
        f"write = {WRITES}",
    ]
    path.write_bytes("\r\n".join([*lines, f"schedule := {isl.Schedule(TREE)};"]).encode())
    p = load_isl(path)
    assert (p.name, p.arrays_written) == ("_2d_wave", {"A", "x"})
    assert trace(po.Schedule(p)) == "T0 T1 S10 S11 T2 S20 S21"


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ("reads := { S[i, j] -> A[i * j] }", "reads: this is not in isl's notation"),
        ("reads := { T[i] -> A[i] } and more", "reads: this is not in isl's notation"),
        ("reads := { U[i] -> A[i] }", "there is no statement U; the domain has S, T"),
        ("reads := { S[i] -> A[i] }", "S has 1 dimensions, but 2 in the domain"),
        ("reads := { T[i] -> [i] }", "each array needs a name"),
        ("reads := { T[i] -> A[i]; T[i] -> A[i, i] }", "A has 1 subscripts here and 2 elsewhere"),
        ("schedule := { T[i] -> [i] }", "it gives no time to S"),
        ("schedule := { S[i, j] -> [i] : j > 0; T[i] -> [i] }", "no time to some instances of S"),
        ("schedule := { S[i, j] -> [t]; T[i] -> [i] }", "an instance of S more than one time"),
        ("context := { : }", "the entries of a file are domain, reads, writes, schedule"),
        ("domain := { S[] }", "domain: it is given twice"),
    ],
)
def test_mistakes_have_a_line(tmp_path, entry, reason):
    (tmp_path / "p.isl").write_text(f"domain := {DOMAIN};\n\n{entry};\n")
    with pytest.raises(po.SourceError) as caught:
        load_isl(tmp_path / "p.isl")
    assert reason in caught.value.reason
    assert caught.value.line == 3


@pytest.mark.parametrize(
    ("domain", "reason"),
    [
        ("{ S[i] : i >= 0 }", "S has infinitely many instances"),
        ("{ S[i] : 0 <= i < n }", "Every size must be listed"),
        ("{ [i] : 0 <= i < 3 }", "each statement needs a name"),
        ("{ }", "between 1 and"),
        (3, "domain must be text"),
        (None, "a domain is needed"),
    ],
)
def test_bad_domains(domain, reason):
    with pytest.raises(po.SourceError, match=reason):
        po.from_isl(domain)
