"""For exported objects, which have no Python: the logic of `limits` and `cpus`, as LLVM text."""

from __future__ import annotations

# A container sees its own cgroup here.
CGROUPS = "/sys/fs/cgroup"
_QUOTA_FILES = {"max": "cpu.max", "quota": "cpu/cpu.cfs_quota_us", "period": "cpu/cpu.cfs_period_us"}

_COMMON = """
@polyopt.watching = internal global i1 false
@polyopt.threads = internal global i64 0
@polyopt.variable = private constant [20 x i8] c"POLYOPT_NUM_THREADS\\00"
@polyopt.openmp_variable = private constant [16 x i8] c"OMP_NUM_THREADS\\00"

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

; The positive number that an environment variable starts with, or else `otherwise`.
define internal i32 @polyopt.setting(ptr %name, i32 %otherwise) nounwind {{
entry:
  %text = call ptr @getenv(ptr %name)
  %is_set = icmp ne ptr %text, null
  br i1 %is_set, label %parse, label %unset
parse:
  %asked = call i32 @atoi(ptr %text)
  %is_valid = icmp sgt i32 %asked, 0
  %result = select i1 %is_valid, i32 %asked, i32 %otherwise
  ret i32 %result
unset:
  ret i32 %otherwise
}}

define weak_odr i64 @{thread_count}() nounwind {{
entry:
  %known = load atomic i64, ptr @polyopt.threads monotonic, align 8
  %is_known = icmp ne i64 %known, 0
  br i1 %is_known, label %done, label %look
look:
  %cores = call i32 @polyopt.cores()
  %customary = call i32 @polyopt.setting(ptr @polyopt.openmp_variable, i32 %cores)
  %found = call i32 @polyopt.setting(ptr @polyopt.variable, i32 %customary)
  %some = call i32 @llvm.smax.i32(i32 %found, i32 1)
  %few = call i32 @llvm.smin.i32(i32 %some, i32 {max_threads})
  %threads = zext i32 %few to i64
  store atomic i64 %threads, ptr @polyopt.threads monotonic, align 8
  ret i64 %threads
done:
  ret i64 %known
}}
"""
# The OpenMP functions are null unless the program links a runtime.
_LINUX = """
@polyopt.reading = private constant [3 x i8] c"re\\00"
@polyopt.two_numbers = private constant [8 x i8] c"%ld %ld\\00"

declare i32 @sched_getaffinity(i32, i64, ptr)
declare i32 @__sched_cpucount(i64, ptr)
declare i32 @memcmp(ptr, ptr, i64)
declare ptr @fopen(ptr, ptr)
declare i32 @fscanf(ptr, ptr, ...)
declare i32 @fclose(ptr)
declare extern_weak i32 @omp_get_num_places()
declare extern_weak i32 @omp_get_place_num_procs(i32)
declare extern_weak void @omp_get_place_proc_ids(i32, ptr)

define internal i32 @polyopt.cores() nounwind {{
  %set = alloca [{cpu_set_bytes} x i8], align 8
  %quota = alloca i64
  %period = alloca i64
  %unused = alloca i64
  store [{cpu_set_bytes} x i8] zeroinitializer, ptr %set
  call void @polyopt.cpus(ptr %set)
  %cores = call i32 @__sched_cpucount(i64 {cpu_set_bytes}, ptr %set)
  store i64 -1, ptr %quota
  store i64 1, ptr %period
  call void @polyopt.read(ptr @polyopt.cpu_quota, ptr %quota, ptr %unused)
  call void @polyopt.read(ptr @polyopt.cpu_period, ptr %period, ptr %unused)
  call void @polyopt.read(ptr @polyopt.cpu_max, ptr %quota, ptr %period)
  %time = load i64, ptr %quota
  %each = load i64, ptr %period
  %divisor = call i64 @llvm.smax.i64(i64 %each, i64 1)
  %less = sub i64 %time, 1
  %whole = udiv i64 %less, %divisor
  %allowed = add i64 %whole, 1
  %wide = zext i32 %cores to i64
  %least = call i64 @llvm.umin.i64(i64 %allowed, i64 %wide)
  %result = trunc i64 %least to i32
  ret i32 %result
}}

; Reads the numbers that the file starts with, if there is such a file.
define internal void @polyopt.read(ptr %path, ptr %first, ptr %second) nounwind {{
entry:
  %file = call ptr @fopen(ptr %path, ptr @polyopt.reading)
  %exists = icmp ne ptr %file, null
  br i1 %exists, label %scan, label %done
scan:
  call i32 (ptr, ptr, ...) @fscanf(ptr %file, ptr @polyopt.two_numbers, ptr %first, ptr %second)
  call i32 @fclose(ptr %file)
  br label %done
done:
  ret void
}}

; The caller's affinity mask or, if that is OpenMP's first place, all the places. `set` starts empty.
define internal void @polyopt.cpus(ptr %set) nounwind {{
entry:
  %pin = alloca [{cpu_set_bytes} x i8], align 8
  store [{cpu_set_bytes} x i8] zeroinitializer, ptr %pin
  call i32 @sched_getaffinity(i32 0, i64 {cpu_set_bytes}, ptr %set)
  %has_openmp = icmp ne ptr @omp_get_num_places, null
  br i1 %has_openmp, label %count, label %done
count:
  %places = call i32 @omp_get_num_places()
  %has_several = icmp sgt i32 %places, 1
  br i1 %has_several, label %compare, label %done
compare:
  call void @polyopt.add_place(ptr %pin, i32 0)
  %order = call i32 @memcmp(ptr %pin, ptr %set, i64 {cpu_set_bytes})
  %is_pinned = icmp eq i32 %order, 0
  br i1 %is_pinned, label %widen, label %done
widen:
  %place = phi i32 [1, %compare], [%next, %widen]
  call void @polyopt.add_place(ptr %set, i32 %place)
  %next = add i32 %place, 1
  %is_last = icmp eq i32 %next, %places
  br i1 %is_last, label %done, label %widen
done:
  ret void
}}

define internal void @polyopt.add_place(ptr %set, i32 %place) nounwind {{
entry:
  %count = call i32 @omp_get_place_num_procs(i32 %place)
  %cpus = alloca i32, i32 %count
  call void @omp_get_place_proc_ids(i32 %place, ptr %cpus)
  br label %test
test:
  %n = phi i32 [0, %entry], [%next, %add]
  %has_more = icmp slt i32 %n, %count
  br i1 %has_more, label %add, label %done
add:
  %entry.address = getelementptr i32, ptr %cpus, i32 %n
  %cpu = load i32, ptr %entry.address
  %byte = lshr i32 %cpu, 3
  %within = urem i32 %byte, {cpu_set_bytes}
  %address = getelementptr i8, ptr %set, i32 %within
  %low = trunc i32 %cpu to i8
  %position = and i8 %low, 7
  %bit = shl i8 1, %position
  %old = load i8, ptr %address
  %new = or i8 %old, %bit
  store i8 %new, ptr %address
  %next = add i32 %n, 1
  br label %test
done:
  ret void
}}
"""
_DARWIN = """
declare i64 @sysconf(i32)

define internal i32 @polyopt.cores() nounwind {{
  %online = call i64 @sysconf(i32 58) ; _SC_NPROCESSORS_ONLN
  %cores = trunc i64 %online to i32
  ret i32 %cores
}}
"""


def standalone_template(is_linux: bool) -> str:
    """The text, with fields for `pool_text` to fill."""
    if not is_linux:
        return _COMMON + _DARWIN
    paths = {name: f"{CGROUPS}/{file}" for name, file in _QUOTA_FILES.items()}
    constants = (
        f'@polyopt.cpu_{name} = private constant [{len(path) + 1} x i8] c"{path}\\00"\n'
        for name, path in paths.items()
    )
    return _COMMON + _LINUX + "".join(constants)
