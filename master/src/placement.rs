//! Where tablets should be, and where they should end. Pure functions of what is known of them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ostraca_manifest::Manifest;
use ostraca_model::{Error, Incarnation, TableId};

/// Below this many rows a second, a load is not worth a split or a move.
const BUSY_ROWS_PER_SECOND: f64 = 1000.0;
pub const COLD_ROWS_PER_SECOND: f64 = 10.0;
/// A tablet's load must have been watched this long before it is split for it.
const WATCHED_BEFORE_SPLIT: Duration = Duration::from_secs(4);
const COLD_BEFORE_MERGE: Duration = Duration::from_mins(5);
/// Servers are left alone while they differ by less than this share of the mean.
const TOLERATED_BULK_GAP: f64 = 0.2;
/// Wider, because load wanders.
const TOLERATED_LOAD_GAP: f64 = 0.35;
/// A move of more than half the gap overshoots. One that overshoots far could be undone by noise.
const LARGEST_MOVE_OF_GAP: f64 = 0.6;
const MOST_STEPS: usize = 512;

#[derive(Clone, Copy, Debug)]
pub struct PlacementSettings {
    /// A tablet that grows beyond this is split.
    pub split_bytes: u64,
    /// Whether to move and merge tablets, and split them by load, unasked.
    pub balance: bool,
}

impl Default for PlacementSettings {
    fn default() -> Self {
        Self { split_bytes: 256 << 20, balance: true }
    }
}

#[derive(Clone, Debug, Default)]
pub struct TabletFacts {
    pub table: TableId,
    /// Its destination, if it is being moved.
    pub owner: Incarnation,
    pub is_live: bool,
    pub is_pinned: bool,
    pub is_in_motion: bool,
    /// It was moved, or could not be split, too recently to be tried again.
    pub is_resting: bool,
    pub bytes: u64,
    pub rows_per_second: f64,
    pub watched_for: Duration,
    pub cold_for: Duration,
}

impl TabletFacts {
    fn is_cold(&self) -> bool {
        self.rows_per_second <= COLD_ROWS_PER_SECOND
    }
}

/// About the tablet at a position in the list of facts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    SplitBySize,
    SplitByLoad,
    MergeWithNext,
    MoveTo(Incarnation),
}

pub fn no_server() -> Error {
    Error::unavailable("no tablet server is running")
}

/// The servers that should have tablets.
pub fn willing(manifest: &Manifest) -> Vec<Incarnation> {
    manifest.hosts().filter(|(_, server)| !server.draining).map(|(id, _)| id).collect()
}

/// Gives each tablet that needs an owner to the server that has the fewest.
pub struct Dealer(BTreeSet<(usize, Incarnation)>);

impl Dealer {
    pub fn new(manifest: &Manifest) -> Self {
        let mut servers = willing(manifest);
        if servers.is_empty() {
            servers.extend(manifest.hosts().map(|(id, _)| id));
        }
        let live = || crate::queries::live_tables(manifest).flat_map(|entry| &entry.tablets);
        Self(servers.into_iter().map(|id| (live().filter(|t| t.owner == id).count(), id)).collect())
    }

    pub fn deal(&mut self) -> Option<Incarnation> {
        let (count, server) = self.0.pop_first()?;
        self.0.insert((count + 1, server));
        Some(server)
    }
}

/// `tablets` are by table and in key order. Any on a server that is not `willing` is moved off it.
pub fn plan(
    tablets: &[TabletFacts],
    willing: &[Incarnation],
    settings: PlacementSettings,
) -> Vec<(usize, Step)> {
    let mut plan = Plan::new(tablets, willing, settings);
    plan.drain();
    plan.split();
    if settings.balance {
        plan.merge();
        plan.balance();
    }
    plan.steps.into_iter().collect()
}

struct Plan<'a> {
    tablets: &'a [TabletFacts],
    settings: PlacementSettings,
    load: Scale,
    /// Each tablet's shares of the cluster's tablets and of its bytes, added up.
    bulk: Scale,
    steps: BTreeMap<usize, Step>,
    room: usize,
}

/// One measure of the tablets, and its sum on each willing server.
struct Scale {
    weights: Vec<f64>,
    burdens: BTreeMap<Incarnation, f64>,
    mean: f64,
    /// Servers that differ by no more than this are level.
    slack: f64,
}

impl Scale {
    fn new(
        tablets: &[TabletFacts],
        willing: &[Incarnation],
        slack_at: fn(f64) -> f64,
        weigh: impl Fn(&TabletFacts) -> f64,
    ) -> Self {
        let weights: Vec<f64> = tablets.iter().map(weigh).collect();
        let mut burdens: BTreeMap<_, _> = willing.iter().map(|&server| (server, 0.0)).collect();
        for (tablet, weight) in tablets.iter().zip(&weights) {
            burdens.entry(tablet.owner).and_modify(|burden| *burden += weight);
        }
        let mean = weights.iter().sum::<f64>() / willing.len().max(1) as f64;
        Self { weights, burdens, mean, slack: slack_at(mean) }
    }

    /// From the least burdened to the most.
    fn servers(&self) -> Vec<(Incarnation, f64)> {
        let mut servers: Vec<_> = self.burdens.iter().map(|(id, burden)| (*id, *burden)).collect();
        servers.sort_by(|a, b| a.1.total_cmp(&b.1));
        servers
    }

    /// The move that best narrows the widest gap that any allowed move can.
    fn best_move(
        &self,
        is_allowed: impl Fn(usize, Incarnation, Incarnation) -> bool,
    ) -> Option<(usize, Incarnation)> {
        let servers = self.servers();
        let (&(lightest, least), others) = servers.split_first()?;
        others.iter().rev().find_map(|&(heavy, burden)| {
            let gap = Some(burden - least).filter(|gap| *gap > self.slack)?;
            let fits = |&(at, &weight): &(usize, &f64)| {
                weight > 0.0
                    && weight <= gap * LARGEST_MOVE_OF_GAP
                    && is_allowed(at, heavy, lightest)
            };
            let miss = |weight: &f64| (weight - gap / 2.0).abs();
            let best = self
                .weights
                .iter()
                .enumerate()
                .filter(fits)
                .min_by(|a, b| miss(a.1).total_cmp(&miss(b.1)));
            Some((best?.0, lightest))
        })
    }

    fn stays_level(&self, at: usize, from: Incarnation, to: Incarnation) -> bool {
        self.burdens[&to] + self.weights[at] <= self.mean + self.slack / 4.0
            && self.burdens[&from] - self.weights[at] >= self.mean - self.slack / 4.0
    }
}

impl<'a> Plan<'a> {
    fn new(
        tablets: &'a [TabletFacts],
        willing: &[Incarnation],
        settings: PlacementSettings,
    ) -> Self {
        let live = || tablets.iter().filter(|tablet| tablet.is_live);
        let (count, bytes) = (live().count(), live().map(|tablet| tablet.bytes).sum::<u64>());
        let load =
            |tablet: &TabletFacts| if tablet.is_cold() { 0.0 } else { tablet.rows_per_second };
        let bulk = |tablet: &TabletFacts| match tablet.is_live {
            true => {
                1.0 / count as f64 + tablet.bytes as f64 / bytes.max(settings.split_bytes) as f64
            }
            // Snapshots and deleted tables are mostly idle, and share others' files.
            false => 1e-9,
        };
        Self {
            tablets,
            settings,
            load: Scale::new(
                tablets,
                willing,
                |mean| mean.max(BUSY_ROWS_PER_SECOND) * TOLERATED_LOAD_GAP,
                load,
            ),
            bulk: Scale::new(tablets, willing, |mean| mean * TOLERATED_BULK_GAP, bulk),
            steps: BTreeMap::new(),
            room: MOST_STEPS.saturating_sub(tablets.iter().filter(|t| t.is_in_motion).count()),
        }
    }

    fn is_free(&self, at: usize) -> bool {
        let is_merging = at > 0 && self.steps.get(&(at - 1)) == Some(&Step::MergeWithNext);
        self.steps.len() < self.room
            && !(self.tablets[at].is_in_motion || is_merging || self.steps.contains_key(&at))
    }

    fn is_ready(&self, at: usize) -> bool {
        self.tablets[at].is_live && !self.tablets[at].is_resting && self.is_free(at)
    }

    fn relocate(&mut self, at: usize, to: Incarnation) {
        for Scale { weights, burdens, .. } in [&mut self.load, &mut self.bulk] {
            burdens.entry(self.tablets[at].owner).and_modify(|burden| *burden -= weights[at]);
            burdens.entry(to).and_modify(|burden| *burden += weights[at]);
        }
        self.steps.insert(at, Step::MoveTo(to));
    }

    fn drain(&mut self) {
        for (at, tablet) in self.tablets.iter().enumerate() {
            let scale = if tablet.is_cold() { &self.bulk } else { &self.load };
            if !scale.burdens.contains_key(&tablet.owner)
                && self.is_free(at)
                && let Some(&(lightest, _)) = scale.servers().first()
            {
                self.relocate(at, lightest);
            }
        }
    }

    fn split(&mut self) {
        // Half a server's share, so that the pieces can be spread evenly.
        let hot = BUSY_ROWS_PER_SECOND.max(self.load.mean / 2.0);
        let can_spread = self.settings.balance && self.load.burdens.len() > 1;
        for (at, tablet) in self.tablets.iter().enumerate() {
            let is_hot = tablet.rows_per_second > hot && tablet.watched_for >= WATCHED_BEFORE_SPLIT;
            if tablet.bytes > self.settings.split_bytes && self.is_ready(at) {
                self.steps.insert(at, Step::SplitBySize);
            } else if can_spread && is_hot && self.is_ready(at) {
                self.steps.insert(at, Step::SplitByLoad);
            }
        }
    }

    fn merge(&mut self) {
        for (at, [lower, upper]) in self.tablets.array_windows().enumerate() {
            // Far below the size for a split, so that neither undoes the other.
            let is_small = lower.bytes + upper.bytes <= self.settings.split_bytes / 4;
            let is_cold = lower.cold_for.min(upper.cold_for) >= COLD_BEFORE_MERGE;
            let may_join = lower.table == upper.table && !upper.is_pinned;
            if is_small && is_cold && may_join && self.is_ready(at) && self.is_ready(at + 1) {
                self.steps.insert(at, Step::MergeWithNext);
            }
        }
    }

    fn balance(&mut self) {
        // Merges change the counts, and would take back what was moved.
        if self.steps.values().any(|step| *step == Step::MergeWithNext) {
            return;
        }
        // Load comes first. Bulk is then levelled only by moves that the next round would not undo.
        while let Some((at, to)) = self.load.best_move(|at, from, _| self.can_leave(at, from)) {
            self.relocate(at, to);
        }
        while let Some((at, to)) = self.bulk.best_move(|at, from, to| {
            self.can_leave(at, from)
                && (self.tablets[at].is_cold() || self.load.stays_level(at, from, to))
        }) {
            self.relocate(at, to);
        }
    }

    fn can_leave(&self, at: usize, server: Incarnation) -> bool {
        self.tablets[at].owner == server && self.is_ready(at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const SERVERS: [Incarnation; 3] = [Incarnation(0), Incarnation(1), Incarnation(2)];

    fn tablet(owner: u64, mib: u64, rows_per_second: f64) -> TabletFacts {
        let (owner, watched_for) = (Incarnation(owner), Duration::from_hours(1));
        let cold_for = if rows_per_second == 0.0 { watched_for } else { Duration::ZERO };
        let base = TabletFacts { is_live: true, is_pinned: true, ..TabletFacts::default() };
        TabletFacts { owner, bytes: mib * MIB, rows_per_second, watched_for, cold_for, ..base }
    }

    /// Returns how many tablets it moved.
    fn make_moves(tablets: &mut [TabletFacts]) -> usize {
        let steps = plan(tablets, &SERVERS, PlacementSettings::default());
        let mut moves = 0;
        for (at, step) in steps {
            if let Step::MoveTo(owner) = step {
                (tablets[at].owner, moves) = (owner, moves + 1);
            }
        }
        moves
    }

    fn counts(tablets: &[TabletFacts]) -> [usize; 3] {
        SERVERS.map(|server| tablets.iter().filter(|tablet| tablet.owner == server).count())
    }

    #[test]
    fn a_new_server_gets_its_share_and_a_draining_one_is_emptied() {
        let mut tablets: Vec<_> = (0..12).map(|n| tablet(n % 2, 100, 0.0)).collect();
        assert_eq!((make_moves(&mut tablets), counts(&tablets)), (4, [4, 4, 4]));
        tablets[..6]
            .iter_mut()
            .for_each(|tablet| (tablet.owner, tablet.is_resting) = (Incarnation(9), true));
        assert_eq!((make_moves(&mut tablets), counts(&tablets)), (6, [4, 4, 4]));
    }

    #[test]
    fn hot_tablets_are_spread_even_if_the_counts_are_level() {
        let mut tablets: Vec<_> =
            (0..12).map(|n| tablet(n / 4, 10, if n < 3 { 900.0 } else { 0.0 })).collect();
        make_moves(&mut tablets);
        assert_eq!((counts(&tablets[..3]), counts(&tablets)), ([1, 1, 1], [4, 4, 4]));
    }

    #[test]
    fn a_noisy_load_does_not_make_tablets_flap() {
        for count in 1..40 {
            let mut tablets: Vec<_> =
                (0..count).map(|n| tablet(0, 20 + n * 37 % 200, 0.0)).collect();
            let mut late_moves = 0;
            for round in 0..100 {
                for (n, tablet) in tablets.iter_mut().enumerate() {
                    let noise = 0.9 + 0.2 * ((n * 31 + round * 17) % 23) as f64 / 23.0;
                    tablet.rows_per_second = (100 + n * 53 % 500) as f64 * noise;
                }
                late_moves += make_moves(&mut tablets) * usize::from(round >= 30);
            }
            assert_eq!(late_moves, 0, "with {count} tablets");
        }
    }

    #[test]
    fn large_and_hot_tablets_split_and_small_cold_ones_merge_unless_pinned() {
        let loose = |mib, load| TabletFacts { is_pinned: false, ..tablet(0, mib, load) };
        let tablets = [
            loose(300, 0.0),
            loose(1, 5000.0),
            loose(1, 0.0),
            loose(1, 0.0),
            loose(1, 0.0),
            tablet(0, 1, 0.0),
            loose(99, 0.0),
        ];
        let expected = [(0, Step::SplitBySize), (1, Step::SplitByLoad), (2, Step::MergeWithNext)];
        assert_eq!(plan(&tablets, &SERVERS, PlacementSettings::default()), expected);
        // With one server there is nowhere to spread a load.
        assert_eq!(
            plan(&tablets, &SERVERS[..1], PlacementSettings::default()),
            [expected[0], expected[2]]
        );
    }
}
