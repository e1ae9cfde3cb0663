"""All that the vector version of a function calls. Only what is used is written."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable

from polyopt.codegen.c import vector_helpers
from polyopt.codegen.c.helpers import Helpers, integer_literal, short_name
from polyopt.codegen.c.instruction_sets import InstructionSet
from polyopt.codegen.c.layout import broken, indented
from polyopt.model.dtypes import INDEX
from polyopt.model.expr import Expr

_FIXED = {
    "po_in_memory": '#define po_in_memory(a) __asm__("" : "+m"(a))',
    "po_shuffle_f64x8": """/* gcc 12 takes some shuffles of eight doubles for others. */
#define po_shuffle_f64x8(a, b, ...) ((po_f64x8)po_shuffle((po_i64x8)(a), (po_i64x8)(b), __VA_ARGS__))""",
    "po_shuffle_bytes": "#define po_shuffle_bytes po_shuffle",
    "po_fence": """/* Stores past the caches are not ordered like others, so other threads could miss them. */
#define po_fence() __builtin_ia32_sfence()""",
    "po_reads_ahead": """/* Reading the rest of a page cannot fault, but a sanitizer would object. */
#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer) || __has_feature(memory_sanitizer)
#define po_reads_ahead 0
#endif
#endif
#if !defined(po_reads_ahead) && (defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__))
#define po_reads_ahead 0
#elif !defined(po_reads_ahead)
#define po_reads_ahead 1
#endif""",
    "po_same_page": "#define po_same_page(a, b) (po_reads_ahead && (unsigned long long)((a) ^ (b)) < 4096)",
    "po_shift": "#define po_shift(bytes) (po_reads_ahead ? (bytes) : 0)",
    "po_line": """po_inline po_u32x16 po_line(const void *p, long long offset)
{
    return po_keep_u32x16(po_load_u32x16((const char *)p + offset));
}""",
    "po_spare": "static const long long po_spare[2] = {0};",
    "po_lanes_on": "#define po_lanes_on(m) ((long long)__builtin_popcountll(m))",
    "po_first_lane": (
        "po_inline long long po_first_lane(unsigned long long m, int lanes) "
        "{ return m ? __builtin_ctzll(m) : lanes; }"
    ),
    "po_gap": """/* a - b, clamped. */
po_inline int po_gap(long long a, long long b, int most)
{
    long long gap;
    if (__builtin_sub_overflow(a, b, &gap)) return a < 0 ? -most : most;
    return (int)(gap < -most ? -most : gap > most ? most : gap);
}""",
    "po_either": """/* Chooses an address without a branch. */
po_inline void *po_either(int c, const void *a, const void *b)
{
    __UINTPTR_TYPE__ p = (__UINTPTR_TYPE__)a, q = (__UINTPTR_TYPE__)b, m = -(__UINTPTR_TYPE__)c;
    __asm__("" : "+r"(m));
    return (void *)(q ^ ((p ^ q) & m));
}""",
    "po_allocate": """#if defined(__linux__)
extern int po_advise(void *, __SIZE_TYPE__, int) __asm__("madvise");
#endif

/* Aligned memory, or null. Huge pages spare a large block most of its page faults. */
__attribute__((__malloc__, __noinline__)) static void *po_allocate(double bytes, long long copies, int number)
{
    if (bytes * (double)copies >= 0x1p56) return 0;
    const __SIZE_TYPE__ size = ((__SIZE_TYPE__)bytes + 63) / 64 * 64 * (__SIZE_TYPE__)copies;
    const __SIZE_TYPE__ page = size < 1u << 19 ? 64 : 1u << 21;
    const __SIZE_TYPE__ skip = 64 + (page > 64 ? 1088u * (number % 64) : 0);
    const __SIZE_TYPE__ whole = (skip + size + page - 1) / page * page;
    char *const block = __builtin_malloc(whole + page);
    if (!block) return 0;
    char *const first = block + (-(__UINTPTR_TYPE__)block & (page - 1));
#if defined(__linux__)
    if (page > 64) po_advise(first, whole, 14);
#endif
    __builtin_memcpy(first + skip - sizeof block, &block, sizeof block);
    return first + skip;
}""",
    "po_release": """__attribute__((__noinline__)) static void po_release(void *memory)
{
    void *block = 0;
    if (memory) __builtin_memcpy(&block, (char *)memory - sizeof block, sizeof block);
    __builtin_free(block);
}""",
    "po_team": """/* Each thread starts on a share of the iterations, which is the same
   every time and so is likely in its cache. Then it helps with the others. */
typedef struct { long long next, stop, spare[14]; } po_share;
typedef struct { po_share shares[64]; long long size, portions; int status; } po_team;
typedef struct { long long thread, tried, first, last; } po_turn;

po_inline int po_divide(po_team *team, long long count, long long threads, long long portions)
{
    const long long most = threads < 64 ? threads : 64, size = count < most ? count : most;
    for (long long k = 0, next = 0; k < size; k++) {
        team->shares[k].next = next;
        team->shares[k].stop = next += (count - next + size - k - 1) / (size - k);
    }
    team->size = size, team->portions = portions, team->status = 0;
    return size > 1;
}

/* Takes a portion of what is left of a share. */
static int po_take(po_team *team, po_turn *turn)
{
    for (; turn->tried < team->size; turn->tried++) {
        po_share *const share = &team->shares[(turn->thread + turn->tried) % team->size];
        turn->first = __atomic_load_n(&share->next, __ATOMIC_RELAXED);
        while (turn->first < share->stop) {
            turn->last = turn->first + (share->stop - turn->first - 1) / team->portions + 1;
            if (__atomic_compare_exchange_n(&share->next, &turn->first, turn->last, 0, __ATOMIC_RELAXED,
                    __ATOMIC_RELAXED)) return 1;
        }
    }
    return 0;
}""",
    "po_pays": """/* Whether so many grains of work, of about a microsecond each, pay for threads.
   OpenMP takes far longer to start them, so that waits until as much time has been spent without them. */
static int po_pays(long long grains, long long fewest)
{
    static long long debt = 1000;
    if (grains < fewest) return 0;
    return __atomic_load_n(&debt, __ATOMIC_RELAXED) <= 0
        || __atomic_sub_fetch(&debt, grains, __ATOMIC_RELAXED) <= 0;
}""",
    "po_report": """static void po_report(po_team *team, int status)
{
    if (status) __atomic_store_n(&team->status, status, __ATOMIC_RELAXED);
}""",
}


class Library:
    def __init__(self, isa: InstructionSet, scalars: Helpers) -> None:
        self.isa = isa
        self._scalars = scalars
        self._formulas: dict[Hashable, str] = {}
        self._texts = dict(_FIXED)

    def formula(
        self, name: str, like: Expr, key: Hashable, write: Callable[[], tuple[str, str, list[str]]]
    ) -> str:
        """The name of a function. `write` gives its result's type, its parameters and its statements."""
        if key not in self._formulas:
            result, parameters, lines = write()
            kind = self.isa.kind(like.dtype, like.lanes) if like.lanes > 1 else short_name(like.dtype)
            name = f"po_{name}_of_{kind}"
            while name in self._texts:
                name += "_"
            self._formulas[key] = name
            self._texts[name] = "\n".join(
                [f"po_inline {result} {name}({parameters})", "{", *indented(lines), "}"]
            )
        return self._formulas[key]

    def definitions(self, code: str) -> list[str]:
        """Each after those that it uses, and the types first."""
        found: dict[str, str] = {}
        seen: set[str] = set()
        tables = {name: entries for entries, name in self._scalars.tables.items()}

        def visit(text: str) -> None:
            for name in re.findall(r"\bpo_\w+", text):
                if name not in seen:
                    seen.add(name)
                    own = _table(name, tables[name]) if name in tables else self._texts.get(name)
                    if own := own or vector_helpers.definition(name, self.isa, self._scalars):
                        visit(own)
                        found[name] = own

        visit(code)
        return sorted(found.values(), key=lambda text: not text.startswith("typedef"))


def _table(name: str, entries: tuple[int, ...]) -> str:
    numbers = ", ".join(integer_literal(entry, INDEX) for entry in entries)
    return "\n".join(broken(f"static const long long {name}[] = {{{numbers}}};"))
