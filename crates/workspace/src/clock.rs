use std::time::Duration;

use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

/// Tool time, which stands still while a call waits for the user or for a child turn. It holds
/// the number of pauses that are in force.
#[derive(Default)]
pub struct Clock(watch::Sender<usize>);

pub struct Pause<'a>(&'a Clock);

impl Clock {
    pub fn pause(&self) -> Pause<'_> {
        self.0.send_modify(|pauses| *pauses += 1);
        Pause(self)
    }

    pub async fn elapse(&self, mut left: Duration) {
        let mut pauses = self.0.subscribe();
        while pauses.wait_for(|pauses| *pauses == 0).await.is_ok() {
            let began = Instant::now();
            if timeout(left, pauses.wait_for(|pauses| *pauses > 0)).await.is_err() {
                return;
            }
            left = left.saturating_sub(began.elapsed());
        }
    }

    /// None if the time ran out first.
    pub async fn within<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = work => Some(done),
            () = self.elapse(limit) => None,
        }
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|pauses| *pauses -= 1);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_pause_uses_no_time_and_gives_none_back() {
        let (clock, began, seconds) = (Clock::default(), Instant::now(), Duration::from_secs);
        let work = async {
            sleep(seconds(2)).await;
            let pause = clock.pause();
            sleep(seconds(100)).await;
            drop(pause);
            sleep(seconds(100)).await;
        };
        assert_eq!(clock.within(seconds(3), work).await, None);
        assert_eq!(began.elapsed(), seconds(103));
    }
}
