//! Feeds any bytes to each decoder, and uses what comes out as a server would. Nothing may panic,
//! hang or run out of memory. In a fuzzing build every checksum matches, so that inputs get past
//! them.

pub mod log;
pub mod manifest;
pub mod regex;
pub mod sstable;
pub mod wire;

use std::path::Path;

use ostraca_store::{Store, TestStore};

pub struct Target {
    pub name: &'static str,
    /// Returns whether the input was accepted.
    pub run: fn(&[u8]) -> bool,
    /// Inputs that it accepts.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub const TARGETS: [Target; 5] = [
    Target { name: "log", run: log::run, seeds: log::seeds },
    Target { name: "manifest", run: manifest::run, seeds: manifest::seeds },
    Target { name: "regex", run: regex::run, seeds: regex::seeds },
    Target { name: "sstable", run: sstable::run, seeds: sstable::seeds },
    Target { name: "wire", run: wire::run, seeds: wire::seeds },
];

/// Parts one input into several objects.
const SEPARATOR: &[u8] = b"\xf8NEXT";

fn parts(mut input: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let end = input.windows(SEPARATOR.len()).position(|bytes| bytes == SEPARATOR);
        let part = input.split_off(..end.unwrap_or(input.len()))?;
        input.split_off(..SEPARATOR.len()).or((!part.is_empty()).then_some(part)).and(Some(part))
    })
}

fn store_with<'a>(objects: impl IntoIterator<Item = (String, &'a [u8])>) -> Store {
    let store = TestStore::default();
    for (name, content) in objects {
        store.tamper(&name, Some(content.to_vec().into()));
    }
    store.handle()
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    thread_local! {
        static RUNTIME: tokio::runtime::Runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    }
    RUNTIME.with(|runtime| runtime.block_on(work))
}

fn golden(name: &str) -> Vec<u8> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/golden/objects-v1");
    std::fs::read(folder.join(name)).unwrap()
}

#[test]
fn every_seed_is_accepted_and_no_part_of_one_does_harm() {
    for Target { name, run, seeds } in TARGETS {
        let mut refused = 0;
        for seed in seeds() {
            assert!(run(&seed), "{name}: {}", seed.escape_ascii());
            refused += (0..seed.len()).filter(|&end| !run(&seed[..end])).count();
        }
        assert!(refused > 0, "{name}");
    }
}
