//! A whole cluster on one thread, under faults that a seed decides.
//!
//! Each node is a process of its own, with a clock of its own, and the world steps them in turn.
//! So one can be crashed or frozen at any await. Clients work all the while, and afterwards what
//! they saw must be linearizable.

mod history;
mod monitor;
mod process;
mod workload;
mod world;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, Once};

use parking_lot::Mutex;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// How often each kind of fault and event really occurred.
pub type Counts = BTreeMap<&'static str, u64>;

/// One seed's dice and findings, shared by all its processes.
#[derive(Clone)]
pub struct Trial(Arc<Mutex<Findings>>);

struct Findings {
    random: Xoshiro256PlusPlus,
    counts: Counts,
    failure: Option<String>,
    trace: DefaultHasher,
}

impl Trial {
    fn within(&self, range: Range<u64>) -> u64 {
        self.0.lock().random.random_range(range)
    }

    fn one_in(&self, cases: u64) -> bool {
        self.within(0..cases) == 0
    }

    fn pick<T: Clone>(&self, items: &[T]) -> T {
        items[self.within(0..items.len() as u64) as usize].clone()
    }

    fn count(&self, what: &'static str) {
        tracing::debug!(target: "simulation", "{what}");
        *self.0.lock().counts.entry(what).or_default() += 1;
        self.trace(what);
    }

    fn trace(&self, step: impl Hash) {
        step.hash(&mut self.0.lock().trace);
    }

    fn fail(&self, why: impl ToString) {
        self.0.lock().failure.get_or_insert(why.to_string());
    }

    fn has_failed(&self) -> bool {
        self.0.lock().failure.is_some()
    }
}

pub struct Passed {
    pub counts: Counts,
    /// A hash of all that happened, in order.
    pub trace: u64,
}

thread_local! {
    static RUNNING: RefCell<Option<Trial>> = const { RefCell::new(None) };
}

/// The error says what went wrong, and how to see it again.
pub fn run(seed: u64) -> Result<Passed, String> {
    // A panic in a spawned task would otherwise only end that task.
    static NOTICE_PANICS: Once = Once::new();
    NOTICE_PANICS.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| match RUNNING.with_borrow(Clone::clone) {
            Some(trial) => trial.fail(panic),
            None => usual(panic),
        }));
    });
    let (random, counts, trace) =
        (Xoshiro256PlusPlus::seed_from_u64(seed), Counts::new(), DefaultHasher::new());
    let trial = Trial(Arc::new(Mutex::new(Findings { random, counts, failure: None, trace })));
    RUNNING.set(Some(trial.clone()));
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| world::run(&trial))).ok();
    RUNNING.set(None);
    let mut findings = trial.0.lock();
    match findings.failure.take() {
        None => Ok(Passed {
            counts: std::mem::take(&mut findings.counts),
            trace: findings.trace.finish(),
        }),
        Some(why) => Err(format!(
            "seed {seed}: {why}\nreplay with: OSTRACA_LOG=ostraca=debug,simulation=debug \
             cargo run -p ostraca-tests --bin simulate -- {seed}..{}",
            seed + 1
        )),
    }
}

/// Shares the seeds among the cores. Prints each failure as it comes, and returns how many there
/// were, with the counts of the seeds that passed.
pub fn run_many(seeds: Range<u64>) -> (Counts, usize) {
    let (seeds, results) = (Mutex::new(seeds), Mutex::new((Counts::new(), 0)));
    let next_seed = || seeds.lock().next();
    let work = || {
        while let Some(seed) = next_seed() {
            let outcome = run(seed);
            let (counts, failures) = &mut *results.lock();
            match outcome {
                Ok(passed) => passed
                    .counts
                    .into_iter()
                    .for_each(|(what, count)| *counts.entry(what).or_default() += count),
                Err(failure) => {
                    println!("{failure}");
                    *failures += 1;
                }
            }
        }
    };
    std::thread::scope(|threads| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            threads.spawn(work);
        }
    });
    results.into_inner()
}
