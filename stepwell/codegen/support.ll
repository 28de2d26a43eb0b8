; What every compiled model links with: its context, the arena's slots and the thread pool.
; It needs only libc and pthreads, and has no mutable globals.

%slot = type { ptr, i64 }                  ; memory, capacity in bytes
%worker = type { i64, ptr, i64, i64, [12 x i64] } ; next task, context, number, pthread; two cache lines
%context = type {
  [40 x i64],  ;  0 the values that the last error's message shows
  ptr,         ;  1 a function that says whether to cancel, or null
  ptr,         ;  2 nanoseconds by kernel call, when profiling
  i64,         ;  3 threads
  i64,         ;  4 workers started, or -1 before the first parallel loop
  i64,         ;  5 when to ask next whether to cancel
  ptr,         ;  6 workers; the first stands for the calling thread
  [2 x i64],
  i64,         ;  8 the job's state: number << 32 | open << 31 | workers inside
  ptr,         ;  9 its body
  ptr,         ; 10 its closure
  i64,         ; 11 its tasks
  i64,         ; 12 how many tasks are taken at once
  i64,         ; 13 sleeping workers
  i64,         ; 14 whether workers should end
  [9 x i64],
  [16 x i64],  ; 16 mutex
  [16 x i64],  ; 17 condition
  [$SLOTS x %slot] ; 18
}

declare i32 @posix_memalign(ptr, i64, i64)
declare void @free(ptr)
declare i32 @madvise(ptr, i64, i32)
declare i32 @timespec_get(ptr, i32)
declare i32 @sched_yield()
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(i64, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_destroy(ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_destroy(ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_broadcast(ptr)

define internal ptr @allocate(i64 %bytes, i64 %alignment) nounwind {
  %place = alloca ptr
  %status = call i32 @posix_memalign(ptr %place, i64 %alignment, i64 %bytes)
  %memory = load ptr, ptr %place
  %ok = icmp eq i32 %status, 0
  %result = select i1 %ok, ptr %memory, ptr null
  ret ptr %result
}

; A context runs one call at a time. Null if there is no memory for it.
define ptr @$PREFIX_create(i64 %wanted) nounwind {
  %threads = call i64 @llvm.smax.i64(i64 %wanted, i64 1)
  %end = getelementptr %context, ptr null, i64 1
  %size = ptrtoint ptr %end to i64
  %start = and i64 %size, -128
  %workers.start = add i64 %start, 128
  %workers.size = shl i64 %threads, 7
  %total = add i64 %workers.start, %workers.size
  %c = call ptr @allocate(i64 %total, i64 128)
  %failed = icmp eq ptr %c, null
  br i1 %failed, label %done, label %fill
fill:
  call void @llvm.memset.p0.i64(ptr %c, i8 0, i64 %total, i1 false)
  store i64 %threads, ptr $FIELD(3)
  store i64 -1, ptr $FIELD(4)
  %workers = getelementptr i8, ptr %c, i64 %workers.start
  store ptr %workers, ptr $FIELD(6)
  call i32 @pthread_mutex_init(ptr $FIELD(16), ptr null)
  call i32 @pthread_cond_init(ptr $FIELD(17), ptr null)
  br label %done
done:
  ret ptr %c
}

define void @$PREFIX_destroy(ptr %c) nounwind {
entry:
  store atomic i64 1, ptr $FIELD(14) seq_cst, align 8
  atomicrmw add ptr $FIELD(8), i64 4294967296 seq_cst
  call void @wake(ptr %c)
  %started = load i64, ptr $FIELD(4)
  %workers = load ptr, ptr $FIELD(6)
  br label %joining
joining:
  %w = phi i64 [1, %entry], [%w.next, %join]
  %more = icmp sle i64 %w, %started
  br i1 %more, label %join, label %freeing
join:
  %handle.at = getelementptr %worker, ptr %workers, i64 %w, i32 3
  %handle = load i64, ptr %handle.at
  call i32 @pthread_join(i64 %handle, ptr null)
  %w.next = add i64 %w, 1
  br label %joining
freeing:
  %s = phi i64 [0, %joining], [%s.next, %freeing]
  %slot = getelementptr %context, ptr %c, i64 0, i32 18, i64 %s
  %memory = load ptr, ptr %slot
  call void @free(ptr %memory)
  %s.next = add i64 %s, 1
  %again = icmp ult i64 %s.next, $SLOTS
  br i1 %again, label %freeing, label %done
done:
  call i32 @pthread_cond_destroy(ptr $FIELD(17))
  call i32 @pthread_mutex_destroy(ptr $FIELD(16))
  call void @free(ptr %c)
  ret void
}

; A slot's memory, grown if need be. Null if it cannot be.
define internal ptr @reserve(ptr %c, i64 %number, i64 %bytes) nounwind noinline {
  %slot = getelementptr %context, ptr %c, i64 0, i32 18, i64 %number
  %capacity.at = getelementptr %slot, ptr %slot, i64 0, i32 1
  %capacity = load i64, ptr %capacity.at
  %old = load ptr, ptr %slot
  %fits = icmp ult i64 %bytes, %capacity
  br i1 %fits, label %keep, label %check
keep:
  ret ptr %old
check:
  %absurd = icmp ugt i64 %bytes, $MAX_BYTES
  br i1 %absurd, label %fail, label %grow
grow:
  call void @free(ptr %old)
  store ptr null, ptr %slot
  store i64 0, ptr %capacity.at
  ; Growing by at least a quarter keeps a tensor that grows in a loop from being reallocated each time.
  %quarter = lshr i64 %capacity, 2
  %least = add i64 %capacity, %quarter
  %wanted = call i64 @llvm.umax.i64(i64 %bytes, i64 %least)
  %large = icmp uge i64 %wanted, 524288
  %alignment = select i1 %large, i64 2097152, i64 128
  %mask = sub i64 %alignment, 1
  %last = or i64 %wanted, %mask
  %size = add i64 %last, 1
  %new = call ptr @allocate(i64 %size, i64 %alignment)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %fail, label %record
record:
  store ptr %new, ptr %slot
  store i64 %size, ptr %capacity.at
  %huge = and i1 %large, $HAS_HUGE_PAGES
  br i1 %huge, label %advise, label %done
advise:
  call i32 @madvise(ptr %new, i64 %size, i32 14) ; MADV_HUGEPAGE
  br label %done
done:
  ret ptr %new
fail:
  ret ptr null
}

define internal void @swap(ptr %c, i64 %first, i64 %second) nounwind noinline {
  %a = getelementptr %context, ptr %c, i64 0, i32 18, i64 %first
  %b = getelementptr %context, ptr %c, i64 0, i32 18, i64 %second
  %x = load %slot, ptr %a
  %y = load %slot, ptr %b
  store %slot %y, ptr %a
  store %slot %x, ptr %b
  ret void
}

define internal i64 @saturating_mul(i64 %a, i64 %b) nounwind noinline {
  %x = sext i64 %a to i128
  %y = sext i64 %b to i128
  %product = mul i128 %x, %y
  %capped = call i128 @llvm.smin.i128(i128 %product, i128 72057594037927936)
  %limited = call i128 @llvm.smax.i128(i128 %capped, i128 -72057594037927936)
  %result = trunc i128 %limited to i64
  ret i64 %result
}

define internal i64 @nanoseconds() nounwind noinline {
  %time = alloca [2 x i64]
  call i32 @timespec_get(ptr %time, i32 1)
  %seconds = load i64, ptr %time
  %rest.at = getelementptr i64, ptr %time, i64 1
  %rest = load i64, ptr %rest.at
  %scaled = mul i64 %seconds, 1000000000
  %result = add i64 %scaled, %rest
  ret i64 %result
}

; Asks the caller's function, at most every 34 ms, whether to give up.
define internal i1 @is_cancelled(ptr %c) nounwind noinline {
  %ask = load ptr, ptr $FIELD(1)
  %nobody = icmp eq ptr %ask, null
  br i1 %nobody, label %no, label %clock
clock:
  %now = call i64 @nanoseconds()
  %tick = lshr i64 %now, 25
  %last = load i64, ptr $FIELD(5)
  %soon = icmp eq i64 %tick, %last
  br i1 %soon, label %no, label %asking
asking:
  store i64 %tick, ptr $FIELD(5)
  %answer = call i32 %ask()
  %yes = icmp ne i32 %answer, 0
  ret i1 %yes
no:
  ret i1 false
}

define internal void @wake(ptr %c) nounwind noinline {
  call i32 @pthread_mutex_lock(ptr $FIELD(16))
  call i32 @pthread_cond_broadcast(ptr $FIELD(17))
  call i32 @pthread_mutex_unlock(ptr $FIELD(16))
  ret void
}

; Each thread starts on its own share of the tasks, so that it meets the data that it wrote in the kernel
; before, and then helps with the others' shares.
define internal void @work(ptr %c, i64 %me) nounwind noinline {
entry:
  %threads = load i64, ptr $FIELD(3)
  %workers = load ptr, ptr $FIELD(6)
  %body = load ptr, ptr $FIELD(9)
  %closure = load ptr, ptr $FIELD(10)
  %count = load i64, ptr $FIELD(11)
  %grain = load i64, ptr $FIELD(12)
  br label %share
share:
  %owner = phi i64 [%me, %entry], [%neighbour, %next]
  %after = add i64 %owner, 1
  %scaled = mul i64 %after, %count
  %end = udiv i64 %scaled, %threads
  %counter = getelementptr %worker, ptr %workers, i64 %owner
  br label %take
take:
  %first = atomicrmw add ptr %counter, i64 %grain monotonic
  %any = icmp ult i64 %first, %end
  br i1 %any, label %run, label %next
run:
  %wanted = add i64 %first, %grain
  %stop = call i64 @llvm.umin.i64(i64 %wanted, i64 %end)
  call void %body(ptr %closure, i64 %first, i64 %stop, i64 %me)
  br label %take
next:
  %wraps = icmp eq i64 %after, %threads
  %neighbour = select i1 %wraps, i64 0, i64 %after
  %finished = icmp eq i64 %neighbour, %me
  br i1 %finished, label %done, label %share
done:
  ret void
}

; A worker spins for about a millisecond after each job, and then sleeps.
define internal ptr @serve(ptr %self) nounwind {
entry:
  %c.at = getelementptr %worker, ptr %self, i64 0, i32 1
  %c = load ptr, ptr %c.at
  %me.at = getelementptr %worker, ptr %self, i64 0, i32 2
  %me = load i64, ptr %me.at
  br label %idle
idle:
  %seen = phi i64 [0, %entry], [%number, %inspect], [%number, %inside], [%seen, %awake], [%seen, %join]
  br label %spin
spin:
  %spins = phi i64 [0, %idle], [%spins.next, %pause]
  %state = load atomic i64, ptr $FIELD(8) acquire, align 8
  %number = lshr i64 %state, 32
  %same = icmp eq i64 %number, %seen
  br i1 %same, label %pause, label %news
pause:
  $PAUSE
  %spins.next = add i64 %spins, 1
  %patient = icmp ult i64 %spins.next, 32768
  br i1 %patient, label %spin, label %doze
doze:
  call i32 @pthread_mutex_lock(ptr $FIELD(16))
  atomicrmw add ptr $FIELD(13), i64 1 seq_cst
  br label %recheck
recheck:
  %later = load atomic i64, ptr $FIELD(8) seq_cst, align 8
  %later.number = lshr i64 %later, 32
  %still = icmp eq i64 %later.number, %seen
  br i1 %still, label %sleep, label %awake
sleep:
  call i32 @pthread_cond_wait(ptr $FIELD(17), ptr $FIELD(16))
  br label %recheck
awake:
  atomicrmw sub ptr $FIELD(13), i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr $FIELD(16))
  br label %idle
news:
  %quit = load atomic i64, ptr $FIELD(14) acquire, align 8
  %ends = icmp ne i64 %quit, 0
  br i1 %ends, label %end, label %inspect
inspect:
  %open = and i64 %state, 2147483648
  %closed = icmp eq i64 %open, 0
  br i1 %closed, label %idle, label %join
join:
  %joined = add i64 %state, 1
  %outcome = cmpxchg ptr $FIELD(8), i64 %state, i64 %joined acquire monotonic
  %won = extractvalue { i64, i1 } %outcome, 1
  br i1 %won, label %inside, label %idle
inside:
  call void @work(ptr %c, i64 %me)
  atomicrmw sub ptr $FIELD(8), i64 1 release
  br label %idle
end:
  ret ptr null
}

; If a thread cannot be made, the others take its share.
define internal void @start_workers(ptr %c) nounwind noinline {
entry:
  %threads = load i64, ptr $FIELD(3)
  %workers = load ptr, ptr $FIELD(6)
  store i64 0, ptr $FIELD(4)
  br label %start
start:
  %w = phi i64 [1, %entry], [%w.next, %started]
  %self = getelementptr %worker, ptr %workers, i64 %w
  %c.at = getelementptr %worker, ptr %self, i64 0, i32 1
  store ptr %c, ptr %c.at
  %me.at = getelementptr %worker, ptr %self, i64 0, i32 2
  store i64 %w, ptr %me.at
  %handle.at = getelementptr %worker, ptr %self, i64 0, i32 3
  %status = call i32 @pthread_create(ptr %handle.at, ptr null, ptr @serve, ptr %self)
  %ok = icmp eq i32 %status, 0
  br i1 %ok, label %started, label %done
started:
  store i64 %w, ptr $FIELD(4)
  %w.next = add i64 %w, 1
  %more = icmp ult i64 %w.next, %threads
  br i1 %more, label %start, label %done
done:
  ret void
}

; Runs tasks 0 to count - 1, of about `cost` cycles each. The caller works too, and never waits for a worker
; that has not joined, so a sleeping or descheduled one costs nothing.
define internal void @parallel(ptr %c, ptr %body, ptr %closure, i64 %count, i64 %cost) nounwind noinline {
entry:
  %threads = load i64, ptr $FIELD(3)
  %each = call i64 @llvm.smax.i64(i64 %cost, i64 1)
  %total = mul i64 %count, %each
  %small = icmp ult i64 %total, 6000
  %ways = call i64 @llvm.smin.i64(i64 %threads, i64 %count)
  %single = icmp slt i64 %ways, 2
  %alone = or i1 %small, %single
  br i1 %alone, label %inline, label %prepare
inline:
  call void %body(ptr %closure, i64 0, i64 %count, i64 0)
  ret void
prepare:
  %started = load i64, ptr $FIELD(4)
  %fresh = icmp slt i64 %started, 0
  br i1 %fresh, label %start, label %divide
start:
  call void @start_workers(ptr %c)
  br label %divide
divide:
  %workers = load ptr, ptr $FIELD(6)
  br label %shares
shares:
  %w = phi i64 [0, %divide], [%w.next, %shares]
  %scaled = mul i64 %w, %count
  %first = udiv i64 %scaled, %threads
  %counter = getelementptr %worker, ptr %workers, i64 %w
  store atomic i64 %first, ptr %counter monotonic, align 8
  %w.next = add i64 %w, 1
  %more = icmp ult i64 %w.next, %threads
  br i1 %more, label %shares, label %publish
publish:
  %few = udiv i64 1500, %each
  %pieces = shl i64 %threads, 6
  %part = udiv i64 %count, %pieces
  %most = call i64 @llvm.umax.i64(i64 %few, i64 %part)
  %grain = add i64 %most, 1
  store ptr %body, ptr $FIELD(9)
  store ptr %closure, ptr $FIELD(10)
  store i64 %count, ptr $FIELD(11)
  store i64 %grain, ptr $FIELD(12)
  atomicrmw add ptr $FIELD(8), i64 6442450944 seq_cst ; the next number, and open
  %sleepers = load atomic i64, ptr $FIELD(13) seq_cst, align 8
  %asleep = icmp ne i64 %sleepers, 0
  br i1 %asleep, label %waking, label %working
waking:
  call void @wake(ptr %c)
  br label %working
working:
  call void @work(ptr %c, i64 0)
  atomicrmw sub ptr $FIELD(8), i64 2147483648 seq_cst
  br label %wait
wait:
  %spins = phi i64 [0, %working], [%spins.next, %pause], [%spins.next, %yield]
  %state = load atomic i64, ptr $FIELD(8) acquire, align 8
  %inside = and i64 %state, 4294967295
  %empty = icmp eq i64 %inside, 0
  br i1 %empty, label %done, label %pause
pause:
  $PAUSE
  %spins.next = add i64 %spins, 1
  %patient = icmp ult i64 %spins, 4096
  br i1 %patient, label %wait, label %yield
yield:
  call i32 @sched_yield()
  br label %wait
done:
  ret void
}
