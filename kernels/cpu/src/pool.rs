//! Threads that share out the tasks of one kernel at a time.
//!
//! A step runs hundreds of kernels of some tens of microseconds, which is less than it takes to wake
//! a thread, so workers poll while the pool is awake and sleep when it is not. A kernel ends when
//! its tasks are done, not when every worker has turned up: one that has lost its core to another
//! program holds nobody up unless it is in the middle of a task.

#![allow(unsafe_code, reason = "lends a kernel's borrowed data to threads that outlive it")]

use std::marker::PhantomData;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::{hint, io, ptr, slice};

/// The floats that are worth another thread's time, in a pass that does little with each.
pub const GRAIN: usize = 16_384;

/// Polls before a waiting thread starts to offer its core to others: a few microseconds.
const SPINS: u32 = 200;

/// Polls before a worker sleeps once the pool rests: enough to span the gap between two steps.
const LINGER: u32 = SPINS + 300;

pub struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    job: AtomicPtr<Job<'static>>,
    unclaimed: AtomicUsize,
    unfinished: AtomicUsize,
    panicked: AtomicBool,
    awake: AtomicBool,
    closed: AtomicBool,
    threads: usize,
}

struct Job<'a> {
    count: usize,
    run: &'a (dyn Fn(Range<usize>) + Sync),
}

impl Pool {
    /// The caller is one of the `threads`.
    pub fn new(threads: usize) -> io::Result<Self> {
        let shared = Arc::new(Shared { threads: threads.max(1), ..Shared::default() });
        let mut pool = Self { shared, workers: Vec::new() };
        for index in 1..threads {
            let shared = Arc::clone(&pool.shared);
            let builder = thread::Builder::new().name(format!("cpu-{index}"));
            pool.workers.push(builder.spawn(move || shared.work())?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.shared.threads
    }

    /// Lets the workers sleep. The next kernel with work to share wakes them until the next rest.
    pub fn rest(&mut self) {
        self.shared.awake.store(false, Release);
    }

    /// Calls `run` on ranges that together cover `0..count` once, and returns when all are done.
    pub fn ranges(&mut self, count: usize, run: impl Fn(Range<usize>) + Sync) {
        if count < 2 || self.workers.is_empty() {
            return run(0..count);
        }
        let (shared, job) = (&*self.shared, Job { count, run: &run });
        shared.job.store(ptr::from_ref(&job).cast_mut().cast(), Relaxed);
        shared.unfinished.store(count, Relaxed);
        shared.unclaimed.store(count, Release);
        if !shared.awake.swap(true, AcqRel) {
            self.workers.iter().for_each(|worker| worker.thread().unpark());
        }
        shared.help();
        let mut polls = 0;
        while shared.unfinished.load(Acquire) > 0 {
            pause(&mut polls);
        }
        assert!(!shared.panicked.swap(false, Relaxed), "a CPU kernel panicked");
    }

    /// [`Self::ranges`] for a light pass over so many `floats`: a few are not worth sharing.
    pub fn ranges_over(&mut self, floats: usize, count: usize, run: impl Fn(Range<usize>) + Sync) {
        if floats < GRAIN { run(0..count) } else { self.ranges(count, run) }
    }

    /// Calls `run` on each of `items.chunks_mut(size)`, with its index.
    pub fn chunks<T: Send>(
        &mut self,
        items: &mut [T],
        size: usize,
        run: impl Fn(usize, &mut [T]) + Sync,
    ) {
        let (length, items) = (items.len(), Parts::new(items));
        self.ranges(length.div_ceil(size), |indices| {
            for index in indices {
                let start = index * size;
                // SAFETY: each index is given out once, and chunks do not overlap.
                run(index, unsafe { items.take(start, size.min(length - start)) });
            }
        });
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closed.store(true, Release);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            // A task's panic was caught, and raised again in the thread that gave it out.
            let _ = worker.join();
        }
    }
}

impl Shared {
    fn work(&self) {
        let mut polls = LINGER;
        while !self.closed.load(Acquire) {
            if self.help() {
                polls = 0;
            } else if polls < LINGER || self.awake.load(Acquire) {
                pause(&mut polls);
            } else {
                thread::park();
            }
        }
    }

    /// Runs tasks until none is unclaimed, and says whether there were any.
    fn help(&self) -> bool {
        // Long runs first keep the prefetcher fed, and short ones last let the threads end together.
        let share = |left: usize| left.div_ceil(2 * self.threads);
        let claim = |left: usize| (left > 0).then(|| left - share(left));
        let mut helped = false;
        while let Ok(left) = self.unclaimed.fetch_update(AcqRel, Relaxed, claim) {
            // SAFETY: the job was stored before the count that this thread has just lowered, and
            // `Pool::ranges` keeps it alive until the claimed tasks are marked finished below.
            let job = unsafe { &*self.job.load(Relaxed) };
            let first = job.count - left;
            if catch_unwind(AssertUnwindSafe(|| (job.run)(first..first + share(left)))).is_err() {
                self.panicked.store(true, Relaxed);
            }
            self.unfinished.fetch_sub(share(left), Release);
            helped = true;
        }
        helped
    }
}

fn pause(polls: &mut u32) {
    *polls = polls.saturating_add(1);
    if *polls < SPINS { hint::spin_loop() } else { thread::yield_now() }
}

/// A slice of which several threads each write their own parts.
pub(crate) struct Parts<'a, T> {
    start: *mut T,
    length: usize,
    borrowed: PhantomData<&'a mut [T]>,
}

// SAFETY: it only hands out `&mut [T]`, which may move between threads when `T` may.
unsafe impl<T: Send> Sync for Parts<'_, T> {}

impl<'a, T> Parts<'a, T> {
    pub(crate) fn new(items: &'a mut [T]) -> Self {
        Self { start: items.as_mut_ptr(), length: items.len(), borrowed: PhantomData }
    }

    /// # Safety
    /// No two parts that are in use at once overlap.
    #[inline(always)]
    pub(crate) unsafe fn take(&self, start: usize, length: usize) -> &'a mut [T] {
        assert!(start <= self.length && length <= self.length - start);
        // SAFETY: the part is inside the slice, and the caller has it alone.
        unsafe { slice::from_raw_parts_mut(self.start.add(start), length) }
    }
}
