//! The last check before a write: whether this process still holds the lease that lets it write.
//!
//! It is one value for the whole process, so that no client can be built without it. With no election it is always open.

use rustix::time::{ClockId, clock_gettime};
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Poll;
use std::time::Duration;

/// In milliseconds of [`now`].
static OPEN_UNTIL: AtomicU64 = AtomicU64::new(ALWAYS);
const ALWAYS: u64 = u64::MAX;
/// Timers stand still while the machine is suspended, so the deadline is polled.
const POLL_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
#[error("this process no longer holds the project's lease")]
pub struct Closed;

/// Unlike `Instant`, this goes on while the machine is suspended, as the lease does.
pub fn now() -> Duration {
    #[cfg(target_os = "linux")]
    const CLOCK: ClockId = ClockId::Boottime;
    #[cfg(not(target_os = "linux"))]
    const CLOCK: ClockId = ClockId::Monotonic;
    let time = clock_gettime(CLOCK);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub fn open_until(deadline: Duration) {
    OPEN_UNTIL.store(deadline.as_millis() as u64, Ordering::SeqCst);
}

pub fn close() {
    open_until(Duration::ZERO);
}

pub fn check() -> Result<(), Closed> {
    if (now().as_millis() as u64) < OPEN_UNTIL.load(Ordering::SeqCst) { Ok(()) } else { Err(Closed) }
}

/// Returns once the fence is closed. With no election, that is never.
pub async fn closing() -> Closed {
    loop {
        match check() {
            Err(closed) => return closed,
            Ok(()) if OPEN_UNTIL.load(Ordering::SeqCst) == ALWAYS => std::future::pending().await,
            Ok(()) => tokio::time::sleep(POLL_PAUSE).await,
        }
    }
}

/// Checks again whenever `work` resumes, so that no wait for a connection or a lock can outlast the lease. Work that
/// does not resume is dropped as well, since a program that it started would write on.
pub async fn guard<T>(work: impl Future<Output = T>) -> Result<T, Closed> {
    let (mut work, mut closing) = (std::pin::pin!(work), std::pin::pin!(closing()));
    std::future::poll_fn(|context| match (closing.as_mut().poll(context), check()) {
        (Poll::Pending, Ok(())) => work.as_mut().poll(context).map(Ok),
        _ => Poll::Ready(Err(Closed)),
    })
    .await
}
