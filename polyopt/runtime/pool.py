"""The thread pool, as LLVM text on pthreads. `codegen.llvm.tasks` describes its one entry point.

A loop is cut into at most `_UNITS_PER_THREAD` units for each thread. Each thread starts at the front of its
own share, which is the same at every call and so is likely in its cache. Then it takes from the back of the
others' shares. The caller waits only for workers that have come in through the gate, so one that is asleep,
descheduled or could not be started costs nothing but its help.
"""

from __future__ import annotations

from polyopt.codegen.llvm.tasks import POOL_SYMBOL

RESET_SYMBOL = "polyopt_pool_reset"  # for the child of a fork, which has none of the workers
THREAD_COUNT_SYMBOL = "polyopt_thread_count"  # the default number, in a standalone pool
MAX_THREADS = 512
_UNITS_PER_THREAD = 128
_POLLS_PER_YIELD = 64  # `pause` alone would starve the other threads of an oversubscribed core
_POLLS_BEFORE_SLEEP = 1 << 15  # about a millisecond

# A seat is a thread's share (the next unit in the low half, the end in the high half) and, on other cache
# lines, whether it sleeps, with the mutex and condition variable for that.
# The gate has the job's number from bit 32, its threads from bit 16 (0 once it has closed), and below that
# how many workers are inside. The job shares the gate's cache line.
_TEMPLATE = """
%seat = type {{ i64, [15 x i64], i64, [8 x i64], [8 x i64], [15 x i64] }}
%job = type {{ i64, ptr, ptr, i64, i64 }} ; gate, task, context, and iterations per unit with the remainder

@polyopt.job = internal global %job zeroinitializer, align 128
@polyopt.busy = internal global i64 0, align 128
@polyopt.workers = internal global i64 0
@polyopt.seats = internal global [{max_threads} x %seat] zeroinitializer, align 128
@polyopt.nap = internal constant [2 x i64] [i64 0, i64 50000]

declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_detach(i64)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_signal(ptr)
declare i32 @sched_yield()
declare i32 @nanosleep(ptr, ptr)

define {linkage} void @{reset}() nounwind {{
  store i64 0, ptr @polyopt.job
  store i64 0, ptr @polyopt.busy
  store i64 0, ptr @polyopt.workers
  ret void
}}

; A second caller does not wait for the first: it runs its loop alone.
define {linkage} void @{parallel}(ptr %task, ptr %context, i64 %count, i64 %wanted) nounwind {{
entry:
  %was_busy = atomicrmw xchg ptr @polyopt.busy, i64 1 acquire
  %is_free = icmp eq i64 %was_busy, 0
  br i1 %is_free, label %prepare, label %alone
alone:
  call void %task(ptr %context, i64 0, i64 %count, i64 0)
  ret void
prepare:
  %useful = call i64 @llvm.umin.i64(i64 %wanted, i64 %count)
  %threads = call i64 @llvm.umin.i64(i64 %useful, i64 {max_threads})
  call void @polyopt.hire(i64 %threads)
  %most = mul i64 %threads, {units_per_thread}
  %units = call i64 @llvm.umin.i64(i64 %count, i64 %most)
  %each = udiv i64 %count, %units
  %extra = urem i64 %count, %units
  br label %share
share:
  %t = phi i64 [0, %prepare], [%t.next, %share]
  %low = phi i64 [0, %prepare], [%high, %share]
  %t.next = add i64 %t, 1
  %scaled = mul i64 %units, %t.next
  %high = udiv i64 %scaled, %threads
  %shifted = shl i64 %high, 32
  %range = or i64 %shifted, %low
  %seat = getelementptr %seat, ptr @polyopt.seats, i64 %t
  store atomic i64 %range, ptr %seat monotonic, align 8
  %shared = icmp eq i64 %t.next, %threads
  br i1 %shared, label %open, label %share
open:
  store ptr %task, ptr getelementptr (%job, ptr @polyopt.job, i32 0, i32 1)
  store ptr %context, ptr getelementptr (%job, ptr @polyopt.job, i32 0, i32 2)
  store i64 %each, ptr getelementptr (%job, ptr @polyopt.job, i32 0, i32 3)
  store i64 %extra, ptr getelementptr (%job, ptr @polyopt.job, i32 0, i32 4)
  %width = shl i64 %threads, 16
  %opening = or i64 %width, 4294967296
  atomicrmw add ptr @polyopt.job, i64 %opening seq_cst
  call void @polyopt.wake(i64 %threads)
  call void @polyopt.work(i64 0, i64 %threads)
  atomicrmw sub ptr @polyopt.job, i64 %width seq_cst
  br label %join
join:
  %polls = phi i64 [0, %open], [%polls.next, %spin], [%polls, %nap]
  %gate = load atomic i64, ptr @polyopt.job acquire, align 8
  %inside = and i64 %gate, 65535
  %is_empty = icmp eq i64 %inside, 0
  br i1 %is_empty, label %done, label %wait
wait:
  %is_patient = icmp ult i64 %polls, {polls_before_sleep}
  br i1 %is_patient, label %spin, label %nap
spin:
  %polls.next = call i64 @polyopt.relax(i64 %polls)
  br label %join
nap:
  call i32 @nanosleep(ptr @polyopt.nap, ptr null)
  br label %join
done:
  store atomic i64 0, ptr @polyopt.busy release, align 8
  ret void
}}

define internal void @polyopt.hire(i64 %threads) nounwind {{
entry:
  %handle = alloca i64
  br label %test
test:
  %workers = load i64, ptr @polyopt.workers
  %id = add i64 %workers, 1
  %is_short = icmp ult i64 %id, %threads
  br i1 %is_short, label %start, label %done
start:
  {on_hire}
  %asleep = getelementptr %seat, ptr @polyopt.seats, i64 %id, i32 2
  %mutex = getelementptr %seat, ptr @polyopt.seats, i64 %id, i32 3
  %signal = getelementptr %seat, ptr @polyopt.seats, i64 %id, i32 4
  store i64 0, ptr %asleep
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %signal, ptr null)
  %argument = inttoptr i64 %id to ptr
  %error = call i32 @pthread_create(ptr %handle, ptr null, ptr @polyopt.worker, ptr %argument)
  %has_started = icmp eq i32 %error, 0
  br i1 %has_started, label %started, label %done
started:
  %thread = load i64, ptr %handle
  call i32 @pthread_detach(i64 %thread)
  store i64 %id, ptr @polyopt.workers
  br label %test
done:
  ret void
}}

define internal void @polyopt.wake(i64 %threads) nounwind {{
entry:
  br label %test
test:
  %last = phi i64 [0, %entry], [%id, %look], [%id, %rouse]
  %id = add i64 %last, 1
  %workers = load i64, ptr @polyopt.workers
  %is_needed = icmp ult i64 %id, %threads
  %exists = icmp ule i64 %id, %workers
  %is_next = and i1 %is_needed, %exists
  br i1 %is_next, label %look, label %done
look:
  %asleep = getelementptr %seat, ptr @polyopt.seats, i64 %id, i32 2
  %state = load atomic i64, ptr %asleep seq_cst, align 8
  %is_awake = icmp eq i64 %state, 0
  br i1 %is_awake, label %test, label %rouse
rouse:
  %mutex = getelementptr %seat, ptr @polyopt.seats, i64 %id, i32 3
  %signal = getelementptr %seat, ptr @polyopt.seats, i64 %id, i32 4
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i64 0, ptr %asleep seq_cst, align 8
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_signal(ptr %signal)
  br label %test
done:
  ret void
}}

; The job's threads, if the gate is open to this worker and the job is not the one that it did last; else 0.
define internal i64 @polyopt.invitation(i64 %gate, i64 %id, i64 %finished) nounwind {{
  %number = lshr i64 %gate, 32
  %upper = lshr i64 %gate, 16
  %threads = and i64 %upper, 65535
  %is_new = icmp ne i64 %number, %finished
  %is_wanted = icmp ult i64 %id, %threads
  %is_invited = and i1 %is_new, %is_wanted
  %result = select i1 %is_invited, i64 %threads, i64 0
  ret i64 %result
}}

define internal ptr @polyopt.worker(ptr %argument) nounwind {{
entry:
  %id = ptrtoint ptr %argument to i64
  %asleep = getelementptr %seat, ptr @polyopt.seats, i64 %id, i32 2
  %mutex = getelementptr %seat, ptr @polyopt.seats, i64 %id, i32 3
  %signal = getelementptr %seat, ptr @polyopt.seats, i64 %id, i32 4
  br label %rest
rest:
  %finished = phi i64 [-1, %entry], [%number, %work], [%finished, %rise]
  br label %poll
poll:
  %polls = phi i64 [0, %rest], [%polls.next, %idle], [%polls, %enter]
  %gate = load atomic i64, ptr @polyopt.job monotonic, align 8
  %threads = call i64 @polyopt.invitation(i64 %gate, i64 %id, i64 %finished)
  %is_idle = icmp eq i64 %threads, 0
  br i1 %is_idle, label %idle, label %enter
enter:
  %entered = add i64 %gate, 1
  %outcome = cmpxchg ptr @polyopt.job, i64 %gate, i64 %entered acquire monotonic
  %is_inside = extractvalue {{ i64, i1 }} %outcome, 1
  br i1 %is_inside, label %work, label %poll
work:
  call void @polyopt.work(i64 %id, i64 %threads)
  atomicrmw sub ptr @polyopt.job, i64 1 release
  %number = lshr i64 %gate, 32
  br label %rest
idle:
  %polls.next = call i64 @polyopt.relax(i64 %polls)
  %is_patient = icmp ult i64 %polls, {polls_before_sleep}
  br i1 %is_patient, label %poll, label %lie_down
lie_down:
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i64 1, ptr %asleep seq_cst, align 8
  %latest = load atomic i64, ptr @polyopt.job seq_cst, align 8
  %missed = call i64 @polyopt.invitation(i64 %latest, i64 %id, i64 %finished)
  %may_sleep = icmp eq i64 %missed, 0
  br i1 %may_sleep, label %sleep, label %rise
sleep:
  call i32 @pthread_cond_wait(ptr %signal, ptr %mutex)
  %state = load atomic i64, ptr %asleep seq_cst, align 8
  %is_woken = icmp eq i64 %state, 0
  br i1 %is_woken, label %rise, label %sleep
rise:
  store atomic i64 0, ptr %asleep seq_cst, align 8
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %rest
}}

; Empties each share in turn, its own first, taking a quarter of what is left at a time.
define internal void @polyopt.work(i64 %id, i64 %threads) nounwind {{
entry:
  %task = load ptr, ptr getelementptr (%job, ptr @polyopt.job, i32 0, i32 1)
  %context = load ptr, ptr getelementptr (%job, ptr @polyopt.job, i32 0, i32 2)
  %each = load i64, ptr getelementptr (%job, ptr @polyopt.job, i32 0, i32 3)
  %extra = load i64, ptr getelementptr (%job, ptr @polyopt.job, i32 0, i32 4)
  br label %visit
visit:
  %owner = phi i64 [%id, %entry], [%neighbour, %move_on]
  %seat = getelementptr %seat, ptr @polyopt.seats, i64 %owner
  %is_own = icmp eq i64 %owner, %id
  br label %look
look:
  %range = load atomic i64, ptr %seat monotonic, align 8
  %low = and i64 %range, 4294967295
  %high = lshr i64 %range, 32
  %left = sub i64 %high, %low
  %is_empty = icmp eq i64 %left, 0
  br i1 %is_empty, label %move_on, label %take
take:
  %rounded = add i64 %left, 3
  %taken = lshr i64 %rounded, 2
  %from_front = add i64 %range, %taken
  %shifted = shl i64 %taken, 32
  %from_back = sub i64 %range, %shifted
  %rest = select i1 %is_own, i64 %from_front, i64 %from_back
  %outcome = cmpxchg ptr %seat, i64 %range, i64 %rest monotonic monotonic
  %is_taken = extractvalue {{ i64, i1 }} %outcome, 1
  br i1 %is_taken, label %run, label %look
run:
  %back = sub i64 %high, %taken
  %first = select i1 %is_own, i64 %low, i64 %back
  %last = add i64 %first, %taken
  %begin.even = mul i64 %first, %each
  %begin.extra = call i64 @llvm.umin.i64(i64 %first, i64 %extra)
  %begin = add i64 %begin.even, %begin.extra
  %end.even = mul i64 %last, %each
  %end.extra = call i64 @llvm.umin.i64(i64 %last, i64 %extra)
  %end = add i64 %end.even, %end.extra
  call void %task(ptr %context, i64 %begin, i64 %end, i64 %id)
  br label %look
move_on:
  %following = add i64 %owner, 1
  %wraps = icmp eq i64 %following, %threads
  %neighbour = select i1 %wraps, i64 0, i64 %following
  %is_round = icmp eq i64 %neighbour, %id
  br i1 %is_round, label %done, label %visit
done:
  ret void
}}

define internal i64 @polyopt.relax(i64 %polls) nounwind {{
entry:
  %next = add i64 %polls, 1
  %phase = urem i64 %next, {polls_per_yield}
  %is_due = icmp eq i64 %phase, 0
  br i1 %is_due, label %yield, label %pause
yield:
  call i32 @sched_yield()
  ret i64 %next
pause:
  {pause}
  ret i64 %next
}}
"""

# What Python otherwise does for the pool: it reports a fork, and counts the threads.
_STANDALONE = """
@polyopt.watching = internal global i1 false
@polyopt.threads = internal global i64 0
@polyopt.variable = private constant [20 x i8] c"POLYOPT_NUM_THREADS\\00"

declare i32 @pthread_atfork(ptr, ptr, ptr)
declare ptr @getenv(ptr)
declare i32 @atoi(ptr)

define internal void @polyopt.watch_forks() nounwind {{
entry:
  %is_watching = load i1, ptr @polyopt.watching
  br i1 %is_watching, label %done, label %register
register:
  store i1 true, ptr @polyopt.watching
  call i32 @pthread_atfork(ptr null, ptr null, ptr @{reset})
  br label %done
done:
  ret void
}}

define weak_odr i64 @{thread_count}() nounwind {{
entry:
  %known = load atomic i64, ptr @polyopt.threads monotonic, align 8
  %is_known = icmp ne i64 %known, 0
  br i1 %is_known, label %done, label %look
look:
  %text = call ptr @getenv(ptr @polyopt.variable)
  %is_set = icmp ne ptr %text, null
  br i1 %is_set, label %parse, label %count
parse:
  %asked = call i32 @atoi(ptr %text)
  %is_valid = icmp sgt i32 %asked, 0
  br i1 %is_valid, label %keep, label %count
count:
  %cores = call i32 @polyopt.cores()
  br label %keep
keep:
  %found = phi i32 [%asked, %parse], [%cores, %count]
  %some = call i32 @llvm.smax.i32(i32 %found, i32 1)
  %few = call i32 @llvm.smin.i32(i32 %some, i32 {max_threads})
  %threads = zext i32 %few to i64
  store atomic i64 %threads, ptr @polyopt.threads monotonic, align 8
  ret i64 %threads
done:
  ret i64 %known
}}
"""
_LINUX_CORES = """
declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @__sched_cpucount(i64, ptr)

define internal i32 @polyopt.cores() nounwind {{
  %set = alloca [128 x i64]
  store [128 x i64] zeroinitializer, ptr %set
  call i32 @sched_getaffinity(i32 0, i64 1024, ptr %set)
  %cores = call i32 @__sched_cpucount(i64 1024, ptr %set)
  ret i32 %cores
}}
"""
_DARWIN_CORES = """
declare i64 @sysconf(i32)

define internal i32 @polyopt.cores() nounwind {{
  %online = call i64 @sysconf(i32 58) ; _SC_NPROCESSORS_ONLN
  %cores = trunc i64 %online to i32
  ret i32 %cores
}}
"""
_PAUSES = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.isb(i32 15)",
    "arm64": "call void @llvm.aarch64.isb(i32 15)",
}


def pool_text(triple: str, standalone: bool = False) -> str:
    """The pool's module. Of several `standalone` copies in a program, the linker keeps one."""
    extra = _STANDALONE + (_LINUX_CORES if "linux" in triple else _DARWIN_CORES) if standalone else ""
    return (_TEMPLATE + extra).format(
        thread_count=THREAD_COUNT_SYMBOL,
        parallel=POOL_SYMBOL,
        reset=RESET_SYMBOL,
        linkage="weak_odr" if standalone else "external",
        on_hire="call void @polyopt.watch_forks()" if standalone else "",
        pause=_PAUSES.get(triple.split("-")[0], ""),
        max_threads=MAX_THREADS,
        units_per_thread=_UNITS_PER_THREAD,
        polls_per_yield=_POLLS_PER_YIELD,
        polls_before_sleep=_POLLS_BEFORE_SLEEP,
    )
