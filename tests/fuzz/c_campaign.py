"""Random C through `cc`, beside gcc and under sanitizers: `python -m tests.fuzz.c_campaign --seeds 0:10000`.

It prints each failure and goes on, and it ends with counts. A refusal is a failure.
"""

import argparse
import contextlib
import functools
import io
import itertools
import os
import re
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random

from polyopt.cli.main import main as command_line
from tests.fuzz.c_programs import PRELUDE, random_program
from tests.fuzz.campaign import seed_range

HERE = Path(__file__).parent
SANITIZERS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
COMMON = ("-march=native", "-ffp-contract=off", f"-I{HERE}")
WARNINGS = ("-Wall", "-Werror", "-Wno-unknown-pragmas", "-Wno-sequence-point", "-Wno-tautological-compare")
ENVIRONMENT = {"ASAN_OPTIONS": "detect_leaks=0", "OMP_NUM_THREADS": "3", "OMP_WAIT_POLICY": "passive"}


def program_of(seed):
    return random_program(Random(seed), f"f{seed}")


def _gcc(*words, text=None):
    done = subprocess.run(["gcc", *COMMON, *words], input=text, capture_output=True, text=True)
    assert not done.returncode, done.stderr[:1500]


@functools.cache
def _driver():
    folder = tempfile.TemporaryDirectory()
    _gcc("-O1", "-c", HERE / "c_driver.c", "-o", f"{folder.name}/driver.o")
    return folder


class Refused(Exception):
    pass


def _kind(program):
    """What the programs of one file share: `cc` reads the marked regions or, if there are none, all loops."""
    return "#pragma scop" in program.text, program.strict_fp


def _rewritten(programs, folder):
    """The output of `cc`, which counts the times that its guards let the new loops run."""
    path, output = folder / "programs.c", folder / "output.c"
    path.write_text(PRELUDE + "".join(each.text for each in programs), encoding="utf-8")
    with contextlib.redirect_stderr(io.StringIO()) as said:
        status = command_line(
            ["cc", str(path), "-o", str(output), f"-I{HERE}", *["--strict-fp"] * programs[0].strict_fp]
        )
    if status or "internal error" in said.getvalue():
        raise Refused(said.getvalue())
    return re.sub(r"\b(is_optimised\w*) = 1;", r"\1 = ++optimised;", output.read_text(encoding="utf-8"))


def _references(programs):
    """The programs as written, and the table of all that the driver runs."""
    texts, rows = [], []
    for each in programs:
        name, arguments = each.name, ", ".join(f"D->{parameter}" for parameter in each.parameters)
        texts += [each.text.partition(" {")[0] + ";", each.text.replace(f"{name}(", f"old_{name}(")]
        texts += [
            f"static double run_{f}(struct data *D) {{ return {f}({arguments}); }}"
            for f in (name, f"old_{name}")
        ]
        rows.append(
            f'{{"{name}", " {" ".join(each.parameters)} ", {each.strict_fp:d}, run_old_{name}, run_{name}}},'
        )
    return "\n".join([PRELUDE, *texts, "const struct program programs[] = {", *rows, "{0}};"])


def _run(programs):
    """The driver's verdict on each."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        text = _rewritten(programs, folder)
        new, old, driver = folder / "new.o", folder / "old.o", Path(_driver().name, "driver.o")
        _gcc("-O0", *WARNINGS, *SANITIZERS, "-fopenmp", "-c", "-xc", "-", "-o", new, text=text)
        _gcc("-O0", "-w", "-c", "-xc", "-", "-o", old, text=_references(programs))
        _gcc(new, old, driver, "-o", folder / "run", "-fopenmp", *SANITIZERS, "-lm")
        done = subprocess.run([folder / "run"], env=os.environ | ENVIRONMENT, capture_output=True, text=True)
    verdicts = dict(line.split(" ", 1) for line in done.stdout.splitlines())
    return [
        verdicts[each.name] + f"\n{done.stderr[:900]}" * ("stopped" in verdicts[each.name])
        for each in programs
    ]


def verdicts(programs):
    """For each: "optimised", "unoptimised" if only its old loops ran, or else what went wrong."""
    try:
        return _run(programs)
    except Exception as error:
        if len(programs) == 1:
            return [f"refused: {error}" if isinstance(error, Refused) else traceback.format_exc(-4)]
    half = len(programs) // 2
    return verdicts(programs[:half]) + verdicts(programs[half:])


def batches(seeds, size):
    """The programs of these seeds, in lists that can share a file."""
    for at in range(0, len(seeds), 25 * size):
        programs = sorted(map(program_of, seeds[at : at + 25 * size]), key=_kind)
        for _, group in itertools.groupby(programs, _kind):
            while batch := list(itertools.islice(group, size)):
                yield batch


def tally_of(programs):
    tally = Counter()
    for program, verdict in zip(programs, verdicts(programs), strict=True):
        tally.update(["programs", *(f"with {construct}" for construct in program.constructs)])
        if verdict.endswith("optimised"):
            tally[verdict] += 1
        else:
            tally["failures"] += 1
            print(
                f"seed {program.name[1:]}{', strict_fp' * program.strict_fp}: {verdict}\n{program.text}",
                flush=True,
            )
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=seed_range, default="0:1000", help="one seed, or START:STOP")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes run at once")
    parser.add_argument("--batch", type=int, default=20, help="programs for each run of gcc")
    options = parser.parse_args()
    with ProcessPoolExecutor(options.jobs) as workers:
        tally = sum(workers.map(tally_of, batches(options.seeds, options.batch)), Counter())
    for what in sorted({"failures", *tally}):
        print(f"{tally[what]:7} {what}")
    return 1 if tally["failures"] else 0


if __name__ == "__main__":
    sys.exit(main())
