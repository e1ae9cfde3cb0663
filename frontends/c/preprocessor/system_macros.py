"""What is known of the macros of the compiler and of the system's headers, which are not read.

The compiler is gcc or clang, in C11 or later, for a little-endian 64-bit Unix. A macro is known to be
defined, known not to be, or in doubt.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from polyopt.frontends.c import complex_numbers, library
from polyopt.frontends.c.preprocessor.lexer import tokens_of
from polyopt.frontends.c.preprocessor.macros import Macro, definition
from polyopt.frontends.c.system import plain_char
from polyopt.model.dtypes import DType


@dataclass(frozen=True)
class Header:
    """`defines` are separated by `;`, and those with no body stay in the code as they are."""

    defines: str = ""
    constants: str = ""  # a pattern for those of the library that it defines
    may_define: str = ""  # a pattern for the rest, on any system and with any feature macros
    includes: str = ""
    may_include: str = ""
    is_everywhere: bool = True


_SIZED = ";".join(
    f"{sign}INT{bits}_C(c) c{' ## ' * bool(suffix)}{suffix}"
    for sign in ("", "U")
    for bits in (8, 16, 32, 64, "MAX")
    for suffix in ["" if bits in (8, 16) else sign if bits == 32 else f"{sign}L"]
)
_MODES = r"S_\w+|st_\w+|UTIME_\w+"
HEADERS = {
    "alloca.h": Header(may_define="alloca"),
    "assert.h": Header("assert", may_define=r"assert_perror|static_assert"),
    "complex.h": Header("complex;CMPLX;CMPLXF", "I|_Complex_I", r"CMPLX\w*|imaginary"),
    "ctype.h": Header(may_define=r"(is(al|asc|bl|cn|dig|gr|lo|pr|pu|sp|up|xd)|to(asc|lo|up))\w+"),
    "endian.h": Header(
        may_define=r"((BIG|LITTLE|PDP)_ENDIAN|BYTE_ORDER|[bl]e\d+toh|hto[bl]e\d+)", is_everywhere=False
    ),
    "errno.h": Header("errno;EDOM 33;ERANGE 34", may_define=r"E(?!PS)[0-9A-Z]{2,}"),
    "fcntl.h": Header(
        may_define=rf"(AT|DN|FALLOC|FD|F|LOCK|O|POSIX|RW[FH]|SEEK|SPLICE|SYNC)_\w+|[RWX]_OK|{_MODES}"
        r"|F(APPEND|ASYNC|FSYNC|NDELAY|NONBLOCK)|MAX_HANDLE_SZ"
    ),
    "fenv.h": Header(may_define=r"FE_\w+"),
    "float.h": Header(
        "FLT_RADIX 2;FLT_MANT_DIG 24;DBL_MANT_DIG 53;FLT_DIG 6;DBL_DIG 15;FLT_MAX_EXP 128;DBL_MAX_EXP 1024;"
        "FLT_MIN_EXP (-125);DBL_MIN_EXP (-1021);FLT_MAX_10_EXP 38;DBL_MAX_10_EXP 308;FLT_MIN_10_EXP (-37);"
        "DBL_MIN_10_EXP (-307);FLT_EVAL_METHOD 0;LDBL_MAX;LDBL_MIN;LDBL_EPSILON",
        r"(FLT|DBL)_\w+",
        r"(FLT|L?DBL|DEC)\d*X?_\w+|DECIMAL_DIG|INFINITY|NAN",
    ),
    "features.h": Header(is_everywhere=False),
    "getopt.h": Header(may_define=r"(no|optional|required)_argument"),
    "inttypes.h": Header(may_define=r"(PRI|SCN)[bBdiouxX](\d|FAST|LEAST|MAX|PTR)\w*", includes="stdint.h"),
    "iso646.h": Header(
        "and &&;and_eq &=;bitand &;bitor |;compl ~;not !;not_eq !=;or ||;or_eq |=;xor ^;xor_eq ^="
    ),
    "libgen.h": Header(may_define="basename"),
    "limits.h": Header(
        "CHAR_BIT 8",
        r"([SU]?CHAR|U?(SHRT|INT|L?LONG))_M..",
        r"(AIO|BC|BOOL|CHARCLASS|COLL|DELAYTIMER|EXPR|HOST|IOV|LINE|LOGIN|MB|MQ|NAME|NGROUPS|NL|PATH|PTHREAD|RE|"
        r"RTSIG|SEM|SSIZE|TTY|XATTR|U?LONG_LONG|ARG|CHILD|OPEN|LINK|BITINT)_\w+|MAX_(CANON|INPUT)|NZERO|PIPE_BUF|"
        r"(LONG|WORD)_BIT|([SU]?CHAR|U?(SHRT|INT|L?LONG))_WIDTH|PAGE_?SIZE",
    ),
    "locale.h": Header("NULL", may_define=r"LC_\w+"),
    "malloc.h": Header(
        may_define=r"M_(ARENA|CHECK|GRAIN|KEEP|MMAP|MXFAST|NLBLKS|PERTURB|TOP|TRIM)\w*",
        may_include="stddef.h stdio.h",
        is_everywhere=False,
    ),
    "math.h": Header(
        "isnan;isinf;isfinite;isnormal;signbit;fpclassify;FP_NAN;FP_INFINITE;FP_ZERO;FP_NORMAL;FP_SUBNORMAL",
        r"M_\w+|HUGE_VALF?|INFINITY|NAN",
        r"(FP|MATH)_\w+|M_(E|LOG2E|LOG10E|LN2|LN10|PI|PI_[24]|[12]_PI|2_SQRTPI|SQRT2|SQRT1_2)(l|f\d*x?)?|HUGE\w*|"
        r"MAXFLOAT|SNAN\w*|math_errhandling|is(canonical|eqsig|greater\w*|less\w*|signaling|subnormal|unordered|zero)",
    ),
    "memory.h": Header(includes="string.h"),
    "omp.h": Header(may_define=r"KMP_\w+", may_include="stddef.h stdint.h stdlib.h", is_everywhere=False),
    "pthread.h": Header(may_define=r"(PTHREAD|pthread)_\w+", includes="sched.h time.h"),
    "sched.h": Header(may_define=r"(CLONE|CPU|SCHED)_\w+|CSIGNAL|sched_priority", may_include="time.h"),
    "semaphore.h": Header(may_define=r"SEM_\w+", may_include="sys/types.h"),
    "setjmp.h": Header(may_define=r"(sig)?setjmp"),
    "signal.h": Header(
        may_define=r"(BUS|CLD|FPE|FP|ILL|POLL|REG|SA|SEGV|SI|SS|TRAP|sa|si|sigev)_\w+|(MIN)?SIG(?!MA|N)\w+|"
        r"NGREG|NSIG|sigmask",
        may_include="unistd.h",
    ),
    "stdalign.h": Header(may_define="alignas|alignof"),
    "stdarg.h": Header("va_start;va_arg;va_end;va_copy"),
    "stdatomic.h": Header(may_define=r"(ATOMIC|atomic)_\w+|kill_dependency", may_include="stddef.h stdint.h"),
    "stdbool.h": Header("bool;__bool_true_false_are_defined 1", "true|false"),
    "stddef.h": Header("NULL;offsetof", may_define="unreachable"),
    "stdint.h": Header(
        _SIZED,
        r"(U?INT(\d+|PTR|MAX)|SIZE|PTRDIFF)_M..",
        r"(U?INT(_FAST|_LEAST)?(\d+|PTR|MAX)|PTRDIFF|SIG_ATOMIC|SIZE|WCHAR|WINT)_(MIN|MAX|WIDTH)",
    ),
    "stdio.h": Header(
        "NULL;EOF (-1);BUFSIZ;FILENAME_MAX;FOPEN_MAX;SEEK_SET 0;SEEK_CUR 1;SEEK_END 2;stdin;stdout;stderr",
        may_define=r"(RENAME|SEEK)_\w+|L_(ctermid|cuserid|tmpnam)|P_tmpdir|TMP_MAX|(f|s|sn)?printf|f\w+_unlocked",
    ),
    "stdlib.h": Header(
        "NULL;EXIT_SUCCESS 0;EXIT_FAILURE 1;RAND_MAX 2147483647;MB_CUR_MAX",
        may_define=r"W(CONTINUED|EXIT\w+|IF\w+|NOHANG|NOWAIT|STOP\w+|TERMSIG|UNTRACED)",
        may_include="alloca.h sys/types.h",
    ),
    "stdnoreturn.h": Header("noreturn _Noreturn"),
    "string.h": Header("NULL", may_define="strn?dupa"),
    "strings.h": Header(),
    "sys/mman.h": Header(may_define=r"(MADV|MAP|MCL|MFD|MLOCK|MREMAP|MS|PKEY|POSIX|PROT|SHADOW)_\w+"),
    "sys/param.h": Header(
        may_define=r"MIN|MAX(HOSTNAMELEN|PATHLEN|SYMLINKS)?|CANBSIZ|DEV_BSIZE|EXEC_PAGESIZE|HZ|"
        r"N(BBY|CARGS|GROUPS|ODEV|OFILE|OGROUP)|(clr|set)bit|is(clr|set)|howmany|powerof2|roundup",
        includes="limits.h",
        may_include="signal.h sys/types.h",
    ),
    "sys/resource.h": Header(may_define=r"(PRIO|RLIM|RLIM64|RLIMIT|RUSAGE)_\w+"),
    "sys/stat.h": Header(may_define=rf"ACCESSPERMS|ALLPERMS|DEFFILEMODE|STATX_\w+|{_MODES}"),
    "sys/time.h": Header(
        may_define=r"(ITIMER|TIMESPEC|TIMEVAL)_\w+|timer(add|clear|cmp|isset|sub)", may_include="sys/types.h"
    ),
    "sys/wait.h": Header(
        may_define=r"WAIT_\w+|WCORE\w+|W_\w+CODE|P_(ALL|PG?ID)", may_include="signal.h stdlib.h"
    ),
    "sys/times.h": Header(),
    "sys/types.h": Header(may_define=r"FD_\w+|NFDBITS", may_include="endian.h"),
    "tgmath.h": Header(
        ";".join((*library.GENERIC, *complex_numbers.GENERIC)),
        may_define=r"(f|d|f\d+x?)(add|sub|mul|div|fma|sqrt)|cproj|f(dim|m[ai][xn]\w+|rexp)|"
        r"u?fromfpx?|[il]?l?ogb|ldexp|[lt]gamma|next\w+|rem(ainder|quo)|roundeven|scalb\w*|exp\w+|erfc?|a\w\w\wh",
        includes="math.h complex.h",
    ),
    "time.h": Header(
        "NULL;CLOCKS_PER_SEC", may_define=r"(ADJ|CLOCK|MOD|STA)_\w+|TIMER_ABSTIME|TIME_UTC|CLK_TCK"
    ),
    "unistd.h": Header(
        "NULL", may_define=r"(CLOSE_RANGE|F|L|SEEK)_\w+|[RWX]_OK|STD\w+_FILENO|TEMP_FAILURE_RETRY"
    ),
    "wchar.h": Header("NULL;WEOF;WCHAR_MIN;WCHAR_MAX"),
    **{
        f"{name}intrin.h": Header(may_include="stddef.h stdlib.h", is_everywhere=False)
        for name in ("imm", "xmm", "emm", "pmm", "tmm", "smm", "nmm", "x86")
    },
    "arm_neon.h": Header(may_define=r"v\w+_[fpsu]\d+", may_include="stdint.h", is_everywhere=False),
}

# With one of these, and none of the others, a C library keeps to the standard and leaves out `M_PI`.
NARROWING = ("__STRICT_ANSI__", "_POSIX_C_SOURCE", "_POSIX_SOURCE", "_ISOC99_SOURCE", "_ISOC11_SOURCE")
WIDENING = ("_GNU_SOURCE", "_DEFAULT_SOURCE", "_XOPEN_SOURCE", "_BSD_SOURCE")

# What a compiler or a C library may define. Other names with one underscore are in common use by programs.
RESERVED = re.compile(
    r"__\w+|linux|unix|_(OPENMP|OPENACC|REENTRANT|[A-Z0-9_]+_SOURCE\w*|(POSIX2?|XOPEN|XBS5|SC|PC|CS|IO|SYS|BITS|LFS|"
    r"LFS64|MM|CMP|GCC|STDC)_\w+|IO[FLN]BF|(FILE_OFFSET|TIME)_BITS|\w+_T(_DEFINED|_DECLARED)?_?|\w+_H(_\w*)?|"
    r"(Complex|Imaginary)_I|mm\d*_\w+)"
)
_NEVER = (
    r"__(cplusplus|OBJC__|ASSEMBLER__|CUDA\w+|NVCC\w*|HIP\w+|OPENCL\w+|SYCL\w+|CYGWIN\w*|MINGW\w+|WIN(32|64|NT)\w*|BORLANDC__|"
    r"TURBOC__|WATCOMC__|INTEL_COMPILER|ICC|PGI|TINYC__|IBMC__|xlc__|SUNPRO_C|EMSCRIPTEN__|wasm\w*|\w+BSD__|sun|"
    r"hpux|i[3-6]86(__)?|arm__|(powerpc|ppc|PPC|riscv|mips|s390|sparc|ia64|AVR|ALTIVEC|VSX)\w*|ILP32__|BIG_ENDIAN__)"
)
_X86 = r"__(x86_64|amd64|MMX|S?SSE|AVX|FMA|F16C|BMI|POPCNT)\w*"
_ARM = r"__(aarch64|arm64|AARCH64|ARM_)\w*"
_COMMON = (
    "__STDC__ 1;__STDC_HOSTED__ 1;__CHAR_BIT__ 8;__LP64__ 1;_LP64 1;__ORDER_LITTLE_ENDIAN__ 1234;"
    "__ORDER_BIG_ENDIAN__ 4321;__ORDER_PDP_ENDIAN__ 3412;__BYTE_ORDER__ __ORDER_LITTLE_ENDIAN__;"
    "__SIZEOF_SHORT__ 2;__SIZEOF_INT__ 4;__SIZEOF_LONG__ 8;__SIZEOF_LONG_LONG__ 8;__SIZEOF_POINTER__ 8;"
    "__SIZEOF_SIZE_T__ 8;__SIZEOF_PTRDIFF_T__ 8;__SIZEOF_FLOAT__ 4;__SIZEOF_DOUBLE__ 8;__SIZEOF_INT128__ 16;"
    "__SIZEOF_WCHAR_T__ 4;__SCHAR_MAX__ 0x7f;__SHRT_MAX__ 0x7fff;__INT_MAX__ 0x7fffffff;"
    "__LONG_MAX__ 0x7fffffffffffffffL;__LONG_LONG_MAX__ 0x7fffffffffffffffLL;"
    "__SIZE_MAX__ 0xffffffffffffffffUL;"
    '__FLT_MANT_DIG__ 24;__DBL_MANT_DIG__ 53;__FLT_EVAL_METHOD__ 0;__DATE__ "";__TIME__ "";__VERSION__ "";'
    "__FILE__;__LINE__;__COUNTER__;__has_include;__has_attribute"
)
# The first of each is what `cc` goes by.
_VERSIONS = {
    "__STDC_VERSION__": ("201710L", "201112L", "202000L", "202311L"),
    "__GNUC__": tuple(map(str, (12, *range(4, 40)))),
    "__GNUC_MINOR__": tuple(map(str, range(10))),
    "__GNUC_PATCHLEVEL__": ("0", "1"),
}


def predefined(triple: str) -> Iterator[Macro]:
    flags = ["__x86_64__", "__x86_64", "__amd64__", "__SSE__", "__SSE2__"]
    flags = flags if triple.startswith("x86_64") else ["__aarch64__", "__ARM_NEON"]
    flags += (
        ["__APPLE__", "__MACH__"]
        if "apple" in triple
        else ["__linux__", "__linux", "__unix__", "__unix", "__ELF__"]
    )
    flags += ["__CHAR_UNSIGNED__"] * (not plain_char(triple).is_signed)
    yield from _macros(_COMMON + "".join(f";{flag} 1" for flag in flags))
    yield from (Macro(name, None, values=values) for name, values in _VERSIONS.items())


def never_defined(triple: str) -> re.Pattern[str]:
    """Unless it is predefined."""
    other = _ARM if triple.startswith("x86_64") else _X86
    return re.compile(f"{_NEVER}|{other}|__(APPLE|MACH|linux|unix|ELF|CHAR_UNSIGNED)(__)?")


@cache
def macros_of(name: str, char: DType) -> list[Macro]:
    macros = _macros(HEADERS[name].defines)
    for constant, value in library.constants(char).items():
        if re.fullmatch(HEADERS[name].constants, constant):
            suffix = "" if value.dtype.is_signed else "u"
            values = () if value.dtype.is_inexact else (f"{library.number_of(value)}{suffix}",)
            macros.append(Macro(constant, None, values=values))
    return macros


def _macros(definitions: str) -> list[Macro]:
    texts = filter(None, definitions.split(";"))
    return [definition(tokens_of(text)) if " " in text else Macro(text, None) for text in texts]
