//! Receives from a channel by spinning on an idle machine, and by sleeping on a busy one.

use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::{Duration, Instant};

/// A stage's state usually arrives sooner, and waking a thread takes a large part of this time.
const SPIN_DURATION: Duration = Duration::from_micros(500);
/// A longer wait suggests that the sender lost its core to another process.
const PREEMPTION_THRESHOLD: Duration = Duration::from_millis(2);
/// After such a wait, this many sleep at once. Spinning would use up the thread's share of a busy core.
const SLEEPING_WAIT_COUNT: u32 = 256;

#[derive(Default)]
pub struct SpinWait {
    remaining_sleep_count: u32,
}

impl SpinWait {
    /// Returns `None` if the sender has disconnected.
    pub fn receive_item<T>(&mut self, receiver: &Receiver<T>) -> Option<T> {
        let spin_duration = if self.remaining_sleep_count > 0 { Duration::ZERO } else { SPIN_DURATION };
        self.remaining_sleep_count = self.remaining_sleep_count.saturating_sub(1);
        let start = Instant::now();
        let item = loop {
            match receiver.try_recv() {
                Err(TryRecvError::Empty) if start.elapsed() < spin_duration => std::hint::spin_loop(),
                Err(_) => break receiver.recv().ok(),
                Ok(item) => break Some(item),
            }
        };
        if start.elapsed() > PREEMPTION_THRESHOLD {
            self.remaining_sleep_count = SLEEPING_WAIT_COUNT;
        }
        item
    }
}
