"""The thread pool, as LLVM text on pthreads. `codegen.llvm.tasks` describes its entry points.

It is a fork-join pool with work stealing. A loop is cut into at most `_CHUNKS_PER_THREAD` chunks for each
thread of the team. Each thread starts at the front of its own deque of chunks, which is the same at every
call and so is likely in its cache. Then it steals from the back of the others'. The caller waits only for
workers that have become active, so one that is parked, descheduled or could not be spawned costs nothing but
its help.
"""

from __future__ import annotations

from polyopt.codegen.llvm.tasks import LEAST_PORTIONS, POOL_SYMBOL, TEAM_SYMBOL
from polyopt.runtime.pool.standalone import standalone_template

RESET_SYMBOL = "polyopt_pool_reset"  # for the child of a fork, which has none of the workers
SETTINGS_SYMBOL = "polyopt_pool_settings"
THREAD_COUNT_SYMBOL = "polyopt_thread_count"  # the default number, in a standalone pool
MAX_THREADS = 512
CPU_SET_BYTES = 1024
_CHUNKS_PER_THREAD = 128
_SPINS_PER_YIELD = 64  # `pause` alone would starve the other threads of an oversubscribed core
_MOST_SPINS = 1 << 15  # about a millisecond
_SPINS_PER_GRAIN = 64  # they take about as long as a grain of work

# A slot is a thread's deque (the next chunk in the low half, the end in the high half) and, on other cache
# lines, whether it is parked, with the mutex and condition variable for that.
# A job's state has its epoch from bit 32, its team's size from bit 16 (0 once no worker may start on it), and
# below that how many workers are active. The rest of the job shares the state's cache line.
# The settings are a limit on every team (0 for none), null or a function for new workers' affinity, the
# size of an OpenMP team that stands in for the workers, and that runtime's two functions.
_TEMPLATE = """
%slot = type {{ i64, [15 x i64], i64, [8 x i64], [8 x i64], [15 x i64] }}
%job = type {{ i64, ptr, ptr, i64, i64 }} ; state, task, context, and iterations per chunk with the remainder
%settings = type {{ i64, ptr, i64, ptr, ptr }}

@{settings} = {settings_definition}
@polyopt.job = internal global %job zeroinitializer, align 128
@polyopt.busy = internal global i64 0, align 128
@polyopt.workers = internal global i64 0
@polyopt.burst = internal global i64 0
@polyopt.spins = internal global i64 0, align 128
@polyopt.slots = internal global [{max_threads} x %slot] zeroinitializer, align 128
@polyopt.portions = internal constant i32 {least_portions}
@polyopt.backoff = internal constant [2 x i64] [i64 0, i64 50000]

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
  store i64 0, ptr @polyopt.burst
  ret void
}}

; A team has at most one thread for each grain. Waking costs the caller about half a grain for each worker, so
; the time grains / p + p / 2 is least at p = sqrt(2 grains). Loops that follow each other before the first
; worker parks are a burst, and pay together for waking the others and for their spinning afterwards.
define {linkage} i64 @{team}(i64 %grains, i64 %threads) nounwind {{
entry:
  %paid = call i64 @llvm.smax.i64(i64 %grains, i64 2)
  %most = call i64 @llvm.umin.i64(i64 %paid, i64 %threads)
  %limit = load atomic i64, ptr @{settings} monotonic, align 8
  %is_serial = icmp eq i64 %limit, 1
  %is_small = icmp ule i64 %most, 2
  %is_settled = or i1 %is_small, %is_serial
  br i1 %is_settled, label %settled, label %weigh
settled:
  ret i64 %most
weigh:
  %before = load atomic i64, ptr @polyopt.burst monotonic, align 8
  %sum = add i64 %before, %grains
  %burst = call i64 @llvm.umin.i64(i64 %sum, i64 {longest_burst})
  store atomic i64 %burst, ptr @polyopt.burst monotonic, align 8
  %twice = shl i64 %burst, 1
  %real = sitofp i64 %twice to double
  %root = call double @llvm.sqrt.f64(double %real)
  %best = fptosi double %root to i64
  %team = call i64 @llvm.umin.i64(i64 %best, i64 %most)
  %budget = mul i64 %burst, {spins_per_grain}
  %each = udiv i64 %budget, %team
  %spins = call i64 @llvm.umin.i64(i64 %each, i64 {most_spins})
  %old = load atomic i64, ptr @polyopt.spins monotonic, align 8
  %is_same = icmp eq i64 %spins, %old
  br i1 %is_same, label %done, label %change
change:
  store atomic i64 %spins, ptr @polyopt.spins monotonic, align 8
  br label %done
done:
  ret i64 %team
}}

; A second caller does not wait for the first: it runs its loop alone.
define {linkage} void @{parallel}(ptr %task, ptr %context, i64 %count, i64 %wanted) nounwind {{
entry:
  %limit = load atomic i64, ptr @{settings} monotonic, align 8
  %is_serial = icmp eq i64 %limit, 1
  br i1 %is_serial, label %serial, label %lock
lock:
  %was_busy = atomicrmw xchg ptr @polyopt.busy, i64 1 acquire
  %is_free = icmp eq i64 %was_busy, 0
  br i1 %is_free, label %prepare, label %serial
serial:
  call void %task(ptr %context, i64 0, i64 %count, i64 0)
  ret void
prepare:
  %useful = call i64 @llvm.umin.i64(i64 %wanted, i64 %count)
  %is_limited = icmp ne i64 %limit, 0
  %allowed = select i1 %is_limited, i64 %limit, i64 {max_threads}
  %permitted = call i64 @llvm.umin.i64(i64 %useful, i64 %allowed)
  %borrowed = load atomic i64, ptr getelementptr (%settings, ptr @{settings}, i32 0, i32 2) monotonic, align 8
  %borrows = icmp ugt i64 %borrowed, 1
  %lent = call i64 @llvm.umin.i64(i64 %permitted, i64 %borrowed)
  %threads = select i1 %borrows, i64 %lent, i64 %permitted
  %workers = load i64, ptr @polyopt.workers
  %needed = sub i64 %threads, 1
  %needed_here = select i1 %borrows, i64 0, i64 %needed
  %is_short = icmp ult i64 %workers, %needed_here
  br i1 %is_short, label %grow, label %cut
grow:
  call void @polyopt.spawn(i64 %threads)
  br label %cut
cut:
  %most = mul i64 %threads, {chunks_per_thread}
  %chunks = call i64 @llvm.umin.i64(i64 %count, i64 %most)
  %each = udiv i64 %count, %chunks
  %extra = urem i64 %count, %chunks
  br label %divide
divide:
  %t = phi i64 [0, %cut], [%t.next, %divide]
  %low = phi i64 [0, %cut], [%high, %divide]
  %t.next = add i64 %t, 1
  %scaled = mul i64 %chunks, %t.next
  %high = udiv i64 %scaled, %threads
  %shifted = shl i64 %high, 32
  %range = or i64 %shifted, %low
  %slot = getelementptr %slot, ptr @polyopt.slots, i64 %t
  store atomic i64 %range, ptr %slot monotonic, align 8
  %is_divided = icmp eq i64 %t.next, %threads
  br i1 %is_divided, label %publish, label %divide
publish:
  store ptr %task, ptr getelementptr (%job, ptr @polyopt.job, i32 0, i32 1)
  store ptr %context, ptr getelementptr (%job, ptr @polyopt.job, i32 0, i32 2)
  store i64 %each, ptr getelementptr (%job, ptr @polyopt.job, i32 0, i32 3)
  store i64 %extra, ptr getelementptr (%job, ptr @polyopt.job, i32 0, i32 4)
  br i1 %borrows, label %borrow, label %announce
borrow:
  %fork = load ptr, ptr getelementptr (%settings, ptr @{settings}, i32 0, i32 3)
  %datum = inttoptr i64 %threads to ptr
  %whole_team = trunc i64 %borrowed to i32 ; a smaller one would make OpenMP end threads
  call void %fork(ptr @polyopt.borrowed_worker, ptr %datum, i32 %whole_team, i32 0)
  br label %done
announce:
  %width = shl i64 %threads, 16
  %publication = or i64 %width, 4294967296
  atomicrmw add ptr @polyopt.job, i64 %publication seq_cst
  call void @polyopt.wake(i64 %threads)
  call void @polyopt.work(i64 0, i64 %threads)
  atomicrmw sub ptr @polyopt.job, i64 %width seq_cst
  call void @polyopt.join()
  br label %done
done:
  store atomic i64 0, ptr @polyopt.busy release, align 8
  ret void
}}

; Waits until no other thread is active. An empty range of the task polls for signals meanwhile.
define internal void @polyopt.join() nounwind {{
entry:
  %task = load ptr, ptr getelementptr (%job, ptr @polyopt.job, i32 0, i32 1)
  %context = load ptr, ptr getelementptr (%job, ptr @polyopt.job, i32 0, i32 2)
  br label %join
join:
  %spins = phi i64 [0, %entry], [%spins.next, %spin], [%spins, %back_off], [%spins, %poll]
  %state = load atomic i64, ptr @polyopt.job acquire, align 8
  %active = and i64 %state, 65535
  %is_empty = icmp eq i64 %active, 0
  br i1 %is_empty, label %done, label %wait
wait:
  %may_spin = icmp ult i64 %spins, {most_spins}
  br i1 %may_spin, label %spin, label %back_off
spin:
  %spins.next = call i64 @polyopt.relax(i64 %spins)
  br label %join
back_off:
  call i32 @nanosleep(ptr @polyopt.backoff, ptr null)
  %is_bare = icmp eq ptr %context, null
  br i1 %is_bare, label %join, label %poll
poll:
  call void %task(ptr %context, i64 0, i64 0, i64 0)
  br label %join
done:
  ret void
}}

; OpenMP may give fewer threads than were asked for. Those that come steal the rest of the work.
define internal void @polyopt.borrowed_worker(ptr %datum) nounwind {{
entry:
  %threads = ptrtoint ptr %datum to i64
  %thread_number = load ptr, ptr getelementptr (%settings, ptr @{settings}, i32 0, i32 4)
  %number = call i32 %thread_number()
  %id = zext i32 %number to i64
  %is_wanted = icmp ult i64 %id, %threads
  br i1 %is_wanted, label %work, label %done
work:
  atomicrmw add ptr @polyopt.job, i64 1 acquire
  call void @polyopt.work(i64 %id, i64 %threads)
  atomicrmw sub ptr @polyopt.job, i64 1 release
  %is_caller = icmp eq i64 %id, 0
  br i1 %is_caller, label %join, label %done
join:
  call void @polyopt.join()
  br label %done
done:
  ret void
}}

; A thread inherits its creator's affinity, which is wrong if an OpenMP runtime has pinned the creator.
define internal void @polyopt.spawn(i64 %threads) nounwind {{
entry:
  %handle = alloca i64
  %cpus = alloca [{cpu_set_bytes} x i8], align 8
  %affinity = load ptr, ptr getelementptr (%settings, ptr @{settings}, i32 0, i32 1)
  %inherits = icmp eq ptr %affinity, null
  br i1 %inherits, label %test, label %ask
ask:
  store [{cpu_set_bytes} x i8] zeroinitializer, ptr %cpus
  call void %affinity(ptr %cpus)
  br label %test
test:
  %workers = load i64, ptr @polyopt.workers
  %id = add i64 %workers, 1
  %is_short = icmp ult i64 %id, %threads
  br i1 %is_short, label %start, label %done
start:
  {on_spawn}
  %parked = getelementptr %slot, ptr @polyopt.slots, i64 %id, i32 2
  %mutex = getelementptr %slot, ptr @polyopt.slots, i64 %id, i32 3
  %signal = getelementptr %slot, ptr @polyopt.slots, i64 %id, i32 4
  store i64 0, ptr %parked
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %signal, ptr null)
  %argument = inttoptr i64 %id to ptr
  %error = call i32 @pthread_create(ptr %handle, ptr null, ptr @polyopt.worker, ptr %argument)
  %has_started = icmp eq i32 %error, 0
  br i1 %has_started, label %started, label %done
started:
  %thread = load i64, ptr %handle
  br i1 %inherits, label %detach, label %unpin
unpin:
  {set_affinity}
  br label %detach
detach:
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
  %last = phi i64 [0, %entry], [%id, %look], [%id, %notify]
  %id = add i64 %last, 1
  %workers = load i64, ptr @polyopt.workers
  %is_needed = icmp ult i64 %id, %threads
  %exists = icmp ule i64 %id, %workers
  %is_next = and i1 %is_needed, %exists
  br i1 %is_next, label %look, label %done
look:
  %parked = getelementptr %slot, ptr @polyopt.slots, i64 %id, i32 2
  %flag = load atomic i64, ptr %parked seq_cst, align 8
  %is_awake = icmp eq i64 %flag, 0
  br i1 %is_awake, label %test, label %notify
notify:
  %mutex = getelementptr %slot, ptr @polyopt.slots, i64 %id, i32 3
  %signal = getelementptr %slot, ptr @polyopt.slots, i64 %id, i32 4
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i64 0, ptr %parked seq_cst, align 8
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_signal(ptr %signal)
  br label %test
done:
  ret void
}}

; The size of the job's team, if this worker is in it and has not done the job already; else 0.
define internal i64 @polyopt.team_of(i64 %state, i64 %id, i64 %finished) nounwind {{
  %epoch = lshr i64 %state, 32
  %upper = lshr i64 %state, 16
  %threads = and i64 %upper, 65535
  %is_new = icmp ne i64 %epoch, %finished
  %is_wanted = icmp ult i64 %id, %threads
  %may_start = and i1 %is_new, %is_wanted
  %result = select i1 %may_start, i64 %threads, i64 0
  ret i64 %result
}}

define internal ptr @polyopt.worker(ptr %argument) nounwind {{
entry:
  %id = ptrtoint ptr %argument to i64
  %parked = getelementptr %slot, ptr @polyopt.slots, i64 %id, i32 2
  %mutex = getelementptr %slot, ptr @polyopt.slots, i64 %id, i32 3
  %signal = getelementptr %slot, ptr @polyopt.slots, i64 %id, i32 4
  br label %await
await:
  %finished = phi i64 [-1, %entry], [%epoch, %work], [%finished, %unpark]
  br label %poll
poll:
  %spins = phi i64 [0, %await], [%spins.next, %idle], [%spins, %enter]
  %state = load atomic i64, ptr @polyopt.job monotonic, align 8
  %threads = call i64 @polyopt.team_of(i64 %state, i64 %id, i64 %finished)
  %is_idle = icmp eq i64 %threads, 0
  br i1 %is_idle, label %idle, label %enter
enter:
  %entered = add i64 %state, 1
  %outcome = cmpxchg ptr @polyopt.job, i64 %state, i64 %entered acquire monotonic
  %is_active = extractvalue {{ i64, i1 }} %outcome, 1
  br i1 %is_active, label %work, label %poll
work:
  call void @polyopt.work(i64 %id, i64 %threads)
  atomicrmw sub ptr @polyopt.job, i64 1 release
  %epoch = lshr i64 %state, 32
  br label %await
idle:
  %spins.next = call i64 @polyopt.relax(i64 %spins)
  %budget = load atomic i64, ptr @polyopt.spins monotonic, align 8
  %is_first = icmp eq i64 %id, 1
  %most = select i1 %is_first, i64 {most_spins}, i64 %budget
  %may_spin = icmp ult i64 %spins, %most
  br i1 %may_spin, label %poll, label %park
park:
  %kept = select i1 %is_first, i64 0, i64 -1
  atomicrmw and ptr @polyopt.burst, i64 %kept monotonic
  call i32 @pthread_mutex_lock(ptr %mutex)
  store atomic i64 1, ptr %parked seq_cst, align 8
  %latest = load atomic i64, ptr @polyopt.job seq_cst, align 8
  %missed = call i64 @polyopt.team_of(i64 %latest, i64 %id, i64 %finished)
  %may_sleep = icmp eq i64 %missed, 0
  br i1 %may_sleep, label %sleep, label %unpark
sleep:
  call i32 @pthread_cond_wait(ptr %signal, ptr %mutex)
  %flag = load atomic i64, ptr %parked seq_cst, align 8
  %is_woken = icmp eq i64 %flag, 0
  br i1 %is_woken, label %unpark, label %sleep
unpark:
  store atomic i64 0, ptr %parked seq_cst, align 8
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %await
}}

; Empties each deque in turn, its own first, taking a portion of what is left at a time.
define internal void @polyopt.work(i64 %id, i64 %threads) nounwind {{
entry:
  %task = load ptr, ptr getelementptr (%job, ptr @polyopt.job, i32 0, i32 1)
  %context = load ptr, ptr getelementptr (%job, ptr @polyopt.job, i32 0, i32 2)
  %each = load i64, ptr getelementptr (%job, ptr @polyopt.job, i32 0, i32 3)
  %extra = load i64, ptr getelementptr (%job, ptr @polyopt.job, i32 0, i32 4)
  %is_bare = icmp eq ptr %context, null
  %header = select i1 %is_bare, ptr @polyopt.portions, ptr %context
  %portions = load i32, ptr %header
  br label %visit
visit:
  %victim = phi i64 [%id, %entry], [%neighbour, %next_victim]
  %slot = getelementptr %slot, ptr @polyopt.slots, i64 %victim
  %is_own = icmp eq i64 %victim, %id
  br label %look
look:
  %range = load atomic i64, ptr %slot monotonic, align 8
  %low = and i64 %range, 4294967295
  %high = lshr i64 %range, 32
  %left = sub i64 %high, %low
  %is_empty = icmp eq i64 %left, 0
  br i1 %is_empty, label %next_victim, label %take
take:
  %narrow = trunc i64 %left to i32
  %fewer = sub i32 %narrow, 1
  %share = udiv i32 %fewer, %portions
  %wide = zext i32 %share to i64
  %taken = add i64 %wide, 1
  %from_front = add i64 %range, %taken
  %shifted = shl i64 %taken, 32
  %from_back = sub i64 %range, %shifted
  %rest = select i1 %is_own, i64 %from_front, i64 %from_back
  %outcome = cmpxchg ptr %slot, i64 %range, i64 %rest monotonic monotonic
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
next_victim:
  %following = add i64 %victim, 1
  %wraps = icmp eq i64 %following, %threads
  %neighbour = select i1 %wraps, i64 0, i64 %following
  %is_round = icmp eq i64 %neighbour, %id
  br i1 %is_round, label %done, label %visit
done:
  ret void
}}

define internal i64 @polyopt.relax(i64 %spins) nounwind {{
entry:
  %next = add i64 %spins, 1
  %phase = urem i64 %next, {spins_per_yield}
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

_PAUSES = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.isb(i32 15)",
    "arm64": "call void @llvm.aarch64.isb(i32 15)",
}


def pool_text(triple: str, standalone: bool = False) -> str:
    """The pool's module. Of several `standalone` copies in a program, the linker keeps one."""
    is_linux = "linux" in triple
    set_affinity = f"call i32 @pthread_setaffinity_np(i64 %thread, i64 {CPU_SET_BYTES}, ptr %cpus)"
    settings = "external global %settings"
    if standalone:
        affinity = "@polyopt.cpus" if is_linux else "null"
        settings = f"internal global %settings {{ i64 0, ptr {affinity}, i64 0, ptr null, ptr null }}"
    template = _TEMPLATE + ("declare i32 @pthread_setaffinity_np(i64, i64, ptr)\n" if is_linux else "")
    return (template + (standalone_template(is_linux) if standalone else "")).format(
        thread_count=THREAD_COUNT_SYMBOL,
        parallel=POOL_SYMBOL,
        team=TEAM_SYMBOL,
        reset=RESET_SYMBOL,
        settings=SETTINGS_SYMBOL,
        settings_definition=settings,
        linkage="weak_odr" if standalone else "external",
        on_spawn="call void @polyopt.watch_forks()" if standalone else "",
        set_affinity=set_affinity if is_linux else "",
        pause=_PAUSES.get(triple.split("-")[0], ""),
        max_threads=MAX_THREADS,
        cpu_set_bytes=CPU_SET_BYTES,
        chunks_per_thread=_CHUNKS_PER_THREAD,
        least_portions=LEAST_PORTIONS,
        spins_per_yield=_SPINS_PER_YIELD,
        spins_per_grain=_SPINS_PER_GRAIN,
        most_spins=_MOST_SPINS,
        longest_burst=MAX_THREADS * _MOST_SPINS // _SPINS_PER_GRAIN,
    )
