; What a call runs in: its context, and the arena's slots. `support.py` lists the context's fields, and
; says how to name them. This and threads.ll need only libc and pthreads, and have no mutable globals.

%worker = type { i64, ptr, i64, i64, [12 x i64] } ; next task, context, number, pthread; two cache lines

declare i32 @posix_memalign(ptr, i64, i64)
declare void @free(ptr)
declare i32 @madvise(ptr, i64, i32)
declare i32 @timespec_get(ptr, i32)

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
  %slots = load i64, ptr @slot_count
  %head = getelementptr %context, ptr null, i64 1
  %end = getelementptr %slot, ptr %head, i64 %slots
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
  store i64 %threads, ptr $c.threads
  store i64 -1, ptr $c.started
  %workers = getelementptr i8, ptr %c, i64 %workers.start
  store ptr %workers, ptr $c.workers
  call i32 @pthread_mutex_init(ptr $c.mutex, ptr null)
  call i32 @pthread_cond_init(ptr $c.condition, ptr null)
  br label %done
done:
  ret ptr %c
}

define void @$PREFIX_destroy(ptr %c) nounwind {
entry:
  store atomic i64 1, ptr $c.is_ending seq_cst, align 8
  atomicrmw add ptr $c.job_state, i64 4294967296 seq_cst
  call void @wake(ptr %c)
  %started = load i64, ptr $c.started
  %workers = load ptr, ptr $c.workers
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
  %slot = getelementptr %slot, ptr $c.slots, i64 %s
  %memory = load ptr, ptr %slot
  call void @free(ptr %memory)
  %s.next = add i64 %s, 1
  %slots = load i64, ptr @slot_count
  %again = icmp ult i64 %s.next, %slots
  br i1 %again, label %freeing, label %done
done:
  call i32 @pthread_cond_destroy(ptr $c.condition)
  call i32 @pthread_mutex_destroy(ptr $c.mutex)
  call void @free(ptr %c)
  ret void
}

; A slot's memory, grown if need be. Null if it cannot be.
define $LINKAGE ptr @reserve(ptr %c, i64 %number, i64 %bytes) nounwind noinline {
  %slot = getelementptr %slot, ptr $c.slots, i64 %number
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

; Hands the memory at this address over to the caller, who must free it, if it is a slot's and has at most
; this many bytes. Gives its size, or else 0.
define i64 @$PREFIX_take(ptr %c, ptr %address, i64 %most) nounwind {
entry:
  br label %searching
searching:
  %s = phi i64 [0, %entry], [%s.next, %next]
  %slot = getelementptr %slot, ptr $c.slots, i64 %s
  %memory = load ptr, ptr %slot
  %capacity.at = getelementptr %slot, ptr %slot, i64 0, i32 1
  %capacity = load i64, ptr %capacity.at
  %is.it = icmp eq ptr %memory, %address
  %is.small = icmp ule i64 %capacity, %most
  %found = and i1 %is.it, %is.small
  br i1 %found, label %give, label %next
next:
  %s.next = add i64 %s, 1
  %slots = load i64, ptr @slot_count
  %again = icmp ult i64 %s.next, %slots
  br i1 %again, label %searching, label %none
give:
  store %slot zeroinitializer, ptr %slot
  ret i64 %capacity
none:
  ret i64 0
}

define $LINKAGE void @swap(ptr %c, i64 %first, i64 %second) nounwind noinline {
  %a = getelementptr %slot, ptr $c.slots, i64 %first
  %b = getelementptr %slot, ptr $c.slots, i64 %second
  %x = load %slot, ptr %a
  %y = load %slot, ptr %b
  store %slot %y, ptr %a
  store %slot %x, ptr %b
  ret void
}

define $LINKAGE i64 @saturating_mul(i64 %a, i64 %b) nounwind noinline {
  %x = sext i64 %a to i128
  %y = sext i64 %b to i128
  %product = mul i128 %x, %y
  %capped = call i128 @llvm.smin.i128(i128 %product, i128 72057594037927936)
  %limited = call i128 @llvm.smax.i128(i128 %capped, i128 -72057594037927936)
  %result = trunc i128 %limited to i64
  ret i64 %result
}

define $LINKAGE i64 @nanoseconds() nounwind noinline {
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
define $LINKAGE i1 @is_cancelled(ptr %c) nounwind noinline {
  %ask = load ptr, ptr $c.cancel_hook
  %nobody = icmp eq ptr %ask, null
  br i1 %nobody, label %no, label %clock
clock:
  %now = call i64 @nanoseconds()
  %tick = lshr i64 %now, 25
  %last = load i64, ptr $c.last_poll
  %soon = icmp eq i64 %tick, %last
  br i1 %soon, label %no, label %asking
asking:
  store i64 %tick, ptr $c.last_poll
  %answer = call i32 %ask()
  %yes = icmp ne i32 %answer, 0
  ret i1 %yes
no:
  ret i1 false
}
