use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;

use crate::Pool;

#[test]
fn every_task_runs_once_even_with_more_threads_than_cores() {
    for threads in [1, 2, 9] {
        let mut pool = Pool::new(threads).unwrap();
        let mut counts = [0usize; 100];
        for round in 0..3030 {
            pool.chunks(&mut counts[..round % 101], 1 + round % 3, |_, chunk| {
                chunk.iter_mut().for_each(|count| *count += 1);
            });
            if round % 7 == 0 {
                pool.rest();
            }
        }
        assert_eq!(counts, std::array::from_fn(|index| 30 * (100 - index)));
    }
}

#[test]
fn a_panic_in_a_task_reaches_the_caller_and_the_pool_goes_on() {
    let mut pool = Pool::new(3).unwrap();
    let failing = || pool.ranges(50, |tasks| assert!(!tasks.contains(&31)));
    assert!(catch_unwind(AssertUnwindSafe(failing)).is_err());
    let mut done = [false; 50];
    pool.chunks(&mut done, 1, |_, task| task[0] = true);
    assert_eq!(done, [true; 50]);
}

#[test]
#[cfg(target_os = "linux")]
fn workers_sleep_once_the_pool_rests_and_wake_for_the_next_kernel() {
    use std::{fs, thread, time::Duration};

    let mut pool = Pool::new(3).unwrap();
    let (barrier, mut threads) = (Barrier::new(3), [const { None }; 3]);
    for _ in 0..2 {
        // No task ends until each thread has one.
        pool.chunks(&mut threads, 1, |_, own| {
            barrier.wait();
            own[0] = fs::canonicalize("/proc/thread-self").ok();
        });
        pool.rest();
        let asleep = || {
            let states = threads.iter().flatten().map(|path| fs::read_to_string(path.join("stat")));
            states.filter(|state| state.as_ref().unwrap().contains(") S ")).count()
        };
        let mut counts = (0..6000).map(|_| {
            thread::sleep(Duration::from_millis(10));
            asleep()
        });
        assert!(counts.any(|count| count == 2), "the workers are still polling");
    }
}
