//! Runs independent training tasks on several threads, with a result that does not depend on their number.

use std::panic::resume_unwind;
use std::sync::{Mutex, PoisonError};
use std::thread;

/// Returns `compute(item)` for each of `items`, in their order.
///
/// It uses the calling thread and up to `thread_count - 1` others, which have ended when it returns. The calling thread
/// passes the fraction of items that have been started to `progress`.
pub fn map_in_parallel<T: Send, R: Send>(
    items: Vec<T>,
    thread_count: usize,
    progress: &mut dyn FnMut(f32),
    compute: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let item_count = items.len();
    let queue = Mutex::new(items.into_iter().enumerate());
    let run_worker = |progress: &mut dyn FnMut(f32)| {
        let mut results = Vec::new();
        loop {
            let next_item = queue.lock().unwrap_or_else(PoisonError::into_inner).next();
            let Some((index, item)) = next_item else { return results };
            progress(index as f32 / item_count as f32);
            results.push((index, compute(item)));
        }
    };
    let mut results = thread::scope(|scope| {
        // If a thread cannot be started, the others take its items.
        let spawn_worker = |_| thread::Builder::new().spawn_scoped(scope, || run_worker(&mut |_| {})).ok();
        let workers: Vec<_> = (1..thread_count.min(item_count)).filter_map(spawn_worker).collect();
        let mut results = run_worker(progress);
        for worker in workers {
            results.extend(worker.join().unwrap_or_else(|payload| resume_unwind(payload)));
        }
        results
    });
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
