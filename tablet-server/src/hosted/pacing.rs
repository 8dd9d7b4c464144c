//! Slows a tablet's writers and flushes while compaction is behind, or it is about to be stopped.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ostraca_proto::control::Motion;
use ostraca_tablet::policy::MOST_RUNS;
use tokio::time::Instant;

use super::HostedTablet;
use crate::session::Session;

const LONGEST_WAIT_FOR_MERGE: Duration = Duration::from_secs(5);

/// The write rate of a tablet that has all the runs it should. Each further run halves it.
const FIRST_PACE_BYTES_PER_SECOND: u64 = 256 << 20;
const SLOWEST_PACE_BYTES_PER_SECOND: u64 = 1 << 20;
/// Before a split or a move, writers get this part of the rate at which the server flushes, so
/// that each flush is far shorter than the last.
const RESHAPING_PACE_DIVISOR: u64 = 3;
const SLOWEST_RESHAPING_PACE_BYTES_PER_SECOND: u64 = 64 << 20;

impl HostedTablet {
    /// When this writer may go on, unless that is now.
    pub fn next_turn(&self, bytes: usize, session: &Session) -> Option<Instant> {
        let rate = match self.tablet.crowding().checked_sub(MOST_RUNS) {
            _ if self.motion() != Motion::Still => (session.flush_bytes_per_second.load(Relaxed)
                / RESHAPING_PACE_DIVISOR)
                .max(SLOWEST_RESHAPING_PACE_BYTES_PER_SECOND),
            Some(excess) => {
                (FIRST_PACE_BYTES_PER_SECOND >> excess.min(32)).max(SLOWEST_PACE_BYTES_PER_SECOND)
            }
            None => return None,
        };
        let mut paced_until = self.paced_until.lock();
        let turn = Instant::now().max(*paced_until);
        // Capped, because a writer that gives up waiting does not hand its time back.
        let next = turn + Duration::from_secs_f64(bytes as f64 / rate as f64);
        *paced_until = next.min(Instant::now() + Duration::from_secs(10));
        (turn > Instant::now()).then_some(turn)
    }

    /// Gives compaction a while to make room for one more run. Waiting for good would stop
    /// writes for as long as a large tablet's merge takes.
    pub async fn wait_for_fewer_runs(&self) {
        let give_up = Instant::now() + LONGEST_WAIT_FOR_MERGE;
        while self.is_worth_compacting()
            && self.tablet.crowding() >= MOST_RUNS
            && Instant::now() < give_up
        {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}
