; The thread pool, which `loop.parallel` hands its tasks to.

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

define internal void @wake(ptr %c) nounwind noinline {
  call i32 @pthread_mutex_lock(ptr $c.mutex)
  call i32 @pthread_cond_broadcast(ptr $c.condition)
  call i32 @pthread_mutex_unlock(ptr $c.mutex)
  ret void
}

; Each thread starts on its own share of the tasks, so that it meets the data that it wrote in the kernel
; before, and then helps with the others' shares.
define internal void @work(ptr %c, i64 %me) nounwind noinline {
entry:
  %threads = load i64, ptr $c.threads
  %workers = load ptr, ptr $c.workers
  %body = load ptr, ptr $c.job_body
  %closure = load ptr, ptr $c.job_closure
  %count = load i64, ptr $c.job_tasks
  %grain = load i64, ptr $c.job_grain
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
  %state = load atomic i64, ptr $c.job_state acquire, align 8
  %number = lshr i64 %state, 32
  %same = icmp eq i64 %number, %seen
  br i1 %same, label %pause, label %news
pause:
  $PAUSE
  %spins.next = add i64 %spins, 1
  %patient = icmp ult i64 %spins.next, 32768
  br i1 %patient, label %spin, label %doze
doze:
  call i32 @pthread_mutex_lock(ptr $c.mutex)
  atomicrmw add ptr $c.sleepers, i64 1 seq_cst
  br label %recheck
recheck:
  %later = load atomic i64, ptr $c.job_state seq_cst, align 8
  %later.number = lshr i64 %later, 32
  %still = icmp eq i64 %later.number, %seen
  br i1 %still, label %sleep, label %awake
sleep:
  call i32 @pthread_cond_wait(ptr $c.condition, ptr $c.mutex)
  br label %recheck
awake:
  atomicrmw sub ptr $c.sleepers, i64 1 seq_cst
  call i32 @pthread_mutex_unlock(ptr $c.mutex)
  br label %idle
news:
  %quit = load atomic i64, ptr $c.is_ending acquire, align 8
  %ends = icmp ne i64 %quit, 0
  br i1 %ends, label %end, label %inspect
inspect:
  %open = and i64 %state, 2147483648
  %closed = icmp eq i64 %open, 0
  br i1 %closed, label %idle, label %join
join:
  %joined = add i64 %state, 1
  %outcome = cmpxchg ptr $c.job_state, i64 %state, i64 %joined acquire monotonic
  %won = extractvalue { i64, i1 } %outcome, 1
  br i1 %won, label %inside, label %idle
inside:
  call void @work(ptr %c, i64 %me)
  atomicrmw sub ptr $c.job_state, i64 1 release
  br label %idle
end:
  ret ptr null
}

; If a thread cannot be made, the others take its share.
define internal void @start_workers(ptr %c) nounwind noinline {
entry:
  %threads = load i64, ptr $c.threads
  %workers = load ptr, ptr $c.workers
  store i64 0, ptr $c.started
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
  store i64 %w, ptr $c.started
  %w.next = add i64 %w, 1
  %more = icmp ult i64 %w.next, %threads
  br i1 %more, label %start, label %done
done:
  ret void
}

; Runs tasks 0 to count - 1, of about `cost` cycles each. The caller works too, and never waits for a worker
; that has not joined, so a sleeping or descheduled one costs nothing.
define $LINKAGE void @parallel(ptr %c, ptr %body, ptr %closure, i64 %count, i64 %cost) nounwind noinline {
entry:
  %threads = load i64, ptr $c.threads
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
  %started = load i64, ptr $c.started
  %fresh = icmp slt i64 %started, 0
  br i1 %fresh, label %start, label %divide
start:
  call void @start_workers(ptr %c)
  br label %divide
divide:
  %workers = load ptr, ptr $c.workers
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
  store ptr %body, ptr $c.job_body
  store ptr %closure, ptr $c.job_closure
  store i64 %count, ptr $c.job_tasks
  store i64 %grain, ptr $c.job_grain
  atomicrmw add ptr $c.job_state, i64 6442450944 seq_cst ; the next number, and open
  %sleepers = load atomic i64, ptr $c.sleepers seq_cst, align 8
  %asleep = icmp ne i64 %sleepers, 0
  br i1 %asleep, label %waking, label %working
waking:
  call void @wake(ptr %c)
  br label %working
working:
  call void @work(ptr %c, i64 0)
  atomicrmw sub ptr $c.job_state, i64 2147483648 seq_cst
  br label %wait
wait:
  %spins = phi i64 [0, %working], [%spins.next, %pause], [%spins.next, %yield]
  %state = load atomic i64, ptr $c.job_state acquire, align 8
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
