"""Random steps for a schedule. Many are illegal or make no sense, and must be refused cleanly."""

from polyopt.codegen.python import expression_text
from polyopt.model import tree
from polyopt.model.expr import Load, Op, loads, walk
from polyopt.model.program import Role
from polyopt.schedule.names import loop_names
from polyopt.schedule.script import Step

WEIGHTS = {
    **{"split": 2, "tile": 3, "reorder": 4, "skew": 2, "shift": 1, "reverse": 2, "wavefront": 1},
    **{
        "fuse": 3,
        "distribute": 2,
        "reorder_statements": 1,
        "partition": 1,
        "affine": 1,
        "reindex": 1,
        "reroll": 0.3,
        "double_buffer": 0.3,
    },
    **{"parallel": 4, "vectorize": 5, "unroll": 2, "unroll_and_jam": 1, "prefetch": 0.3, "specialize": 1},
    **{"cache": 2, "precompute": 1, "compute_at": 3, "inline": 2, "rfactor": 1, "layout": 1, "pad": 0.5},
    **{
        "split_targets": 1,
        "if_convert": 1,
        "store_first": 1,
        "seed_sum": 1,
        "speculate": 0.5,
        "carry_best": 0.5,
        "prune": 1,
    },
    **dict.fromkeys(("scan", "carry", "extrapolate", "seed_chunks", "split_read", "note_index"), 0.3),
}
LAYOUTS = ["{ [x] -> [x mod 4, floor(x / 4)] }", "{ [x] -> [x mod 2] }", "{ [x, y] -> [y, x] }"]


def random_step(random, schedule, weights=WEIGHTS):
    """One step, or None if the nest has nothing for the chosen primitive to work on."""
    (name,) = random.choices(list(weights), list(weights.values()))
    arguments = _Arguments(random, schedule.nest) if schedule.loops else None
    args = arguments and getattr(arguments, name)()
    if isinstance(args, dict):
        return Step(name, (), args)
    return Step(name, args) if args else None


class _Arguments:
    """Each method gives the arguments for the primitive of its name."""

    def __init__(self, random, nest):
        self.random, self.nest = random, nest
        self.names = loop_names(nest)
        self.statement = random.choice([s for s in nest.program.statements if nest.paths[s.name]])
        self.path = [self.names[loop] for loop in nest.paths[self.statement.name]]
        self.loop = random.choice(self.path)
        self.factor = random.choice([1, 2, 2, 3, 4, 4])

    def nested(self, least):
        count = self.random.randint(least, 3)
        return tuple(self.random.sample(self.path, count)) if count <= len(self.path) else None

    def only_loop(self):
        return (self.loop,)

    reverse = distribute = unroll = reroll = double_buffer = rfactor = group = only_loop

    def loop_and_factor(self):
        return self.loop, self.factor

    split = unroll_and_jam = pad = loop_and_factor

    def tile(self):
        return ({loop: self.random.randint(2, 4) for loop in self.nested(1) or self.path},)

    def reorder(self):
        return self.nested(2)

    def skew(self):
        loops = self.nested(2)
        return loops and (*loops[:2], self.random.choice([1, 1, 2, -1]))

    def shift(self):
        return self.loop, self.random.choice([1, 2, -1, -3, "n"])

    def wavefront(self):
        start = self.path.index(self.loop)
        return tuple(self.path[start : start + 2])

    def parallel(self):
        return self.wavefront() if self.random.random() < 0.2 else (self.loop,)

    def vectorize(self):
        loop = self.random.choice([self.loop, self.path[-1]])
        return self.random.choice([(loop,), (loop, 2), (loop, 4), (loop, 3), (loop, 8)])

    def fuse(self):
        bodies = [self.nest.order, *(loop.body for loop in self.names)]
        families = [[self.names[node] for node in tree.items(body) if node in self.names] for body in bodies]
        families = [family for family in families if len(family) > 1]
        return families and tuple(self.random.sample(self.random.choice(families), 2))

    def reorder_statements(self):
        return len(self.nest.paths) > 1 and tuple(self.random.sample(list(self.nest.paths), 2))

    def partition(self):
        i = self.random.choice(self.statement.iterators or ["n"])
        return self.loop, self.random.choice([2, "n // 2", "m - 1", i, f"{i} // 2 * 2"])

    def affine(self):
        iterators = self.statement.iterators
        forms = ["{0}", "{0}", "{0}", "-{0}", "{0} + {1}", "floor({0} / 2), {0}", "{0} mod 2, {0}", "{1}"]
        times = [
            self.random.choice(forms).format(i, self.random.choice(iterators))
            for i in self.random.sample(iterators, len(iterators))
        ]
        return (f"{{ {self.statement.name}[{', '.join(iterators)}] -> [{', '.join(times)}] }}",)

    def reindex(self):
        """Of all the statements in a loop that have the same iterators, so that their temporaries follow."""
        old = self.statement.iterators
        forms = [
            "{0}",
            "{0}",
            "-{0}",
            "{0} + {1}",
            "{0} - 2 * {1} + n",
            "2 * {0}",
            "floor({0} / 2)",
            "{0} mod 2",
        ]
        values = [self.random.choice(forms).format(i, self.random.choice(old)) for i in old]
        values += [f"{self.random.choice(old)} mod 2"] * (bool(old) and self.random.random() < 0.3)
        self.random.shuffle(values)
        new = ", ".join(f"{old[0]}_{n} = {value}" for n, value in enumerate(values))
        siblings = self.nest.paths[self.statement.name][0].statements
        names = [name for name in siblings if self.nest.program.by_name[name].iterators == old]
        maps = (f"{name}[{', '.join(old)}] -> [{new}]" for name in names)
        return (f"{{ {'; '.join(maps)} }}",)

    def specialize(self):
        sizes = [name for name in "mn" if name in self.nest.program.sizes]
        return sizes and {self.random.choice(sizes): self.random.randint(0, 7)}

    def split_targets(self):
        names = [s.name for s in self.nest.program.statements if len(s.targets) > 1]
        return names and (self.random.choice(names),)

    def if_convert(self):
        return (self.statement.name,)

    speculate = carry_best = note_index = if_convert

    def scan(self):
        return self.random.choice(sorted(self.statement.arrays_written)), self.path[-1]

    carry = extrapolate = scan

    def seed_chunks(self):
        return self.path[-1], self.factor

    def split_read(self):
        reads = loads(self.statement.guard, *self.statement.values)
        return reads and (self.statement.name, expression_text(self.random.choice(reads)))

    def store_first(self):
        copies = [s.name for s in self.nest.program.statements if isinstance(s.values[0], Load)]
        return copies and (self.random.choice(copies),)

    def array(self):
        return self.random.choice(sorted(self.statement.arrays_read | self.statement.arrays_written))

    def prefetch(self):
        return self.array(), self.loop, self.factor

    def cache(self):
        return self.array(), self.loop

    def precompute(self):
        parts = [
            node for node in walk(*self.statement.values) if isinstance(node, Op) and node.dtype.is_float
        ]
        return parts and (expression_text(self.random.choice(parts)), self.loop)

    def temporary(self):
        arrays = self.nest.program.arrays
        names = [name for name in sorted(self.statement.arrays_read) if arrays[name].role is Role.TEMPORARY]
        return self.random.choice(names) if names else None

    def inline(self):
        name = self.temporary()
        return name and (name,)

    seed_sum = inline

    prune = inline

    def compute_at(self):
        name = self.temporary()
        return name and (name, self.loop)

    def layout(self):
        name = self.temporary()
        if name and self.random.random() < 0.5:
            hosts = [a for a in self.nest.program.arrays.values() if a.role is Role.ARGUMENT]
            host, source = (
                self.random.choice(hosts),
                [f"x{n}" for n in range(self.nest.program.arrays[name].rank)],
            )
            place = (self.random.choice(source or ["0"]) for _ in range(host.rank))
            return name, f"{{ [{', '.join(source)}] -> {host.name}[{', '.join(place)}] }}"
        return name and (name, self.random.choice(LAYOUTS))
