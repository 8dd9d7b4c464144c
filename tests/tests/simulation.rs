//! The cluster under seeded faults. `cargo run -p ostraca-tests --bin simulate` runs more seeds.

use ostraca_tests::simulation::{run, run_many};

#[test]
fn no_seed_loses_a_write_and_every_kind_of_fault_and_event_occurs() {
    let (counts, failures) = run_many(0..200);
    assert_eq!(failures, 0);
    assert_eq!(counts.len(), 36, "{counts:#?}");
}

#[test]
fn one_seed_gives_one_trace() {
    let traces = || (200..206).map(|seed| run(seed).unwrap().trace).collect::<Vec<_>>();
    assert_eq!(traces(), traces());
}
