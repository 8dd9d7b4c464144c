//! What clients saw of each row, and whether one order of their calls explains it.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};

/// Each field is a column, and each is written in a different way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RowState {
    pub stamp: i64,
    pub counter: i64,
    pub sum: i64,
    pub token: Option<i64>,
}

/// An answer is `None` if the call's outcome is unknown.
#[derive(Clone, Debug, Hash)]
pub enum Step {
    Read(RowState),
    /// A blind write whose timestamp is its value, so that the highest wins.
    Stamp(i64),
    Increment {
        answer: Option<i64>,
    },
    /// An aggregate with an idempotency token, which may have been sent many times.
    Add,
    /// A conditional write, or a conditional delete for `None`.
    Swap {
        from: Option<i64>,
        to: Option<i64>,
        answer: Option<bool>,
    },
}

#[derive(Clone)]
struct RowModel;

impl Model for RowModel {
    type State = RowState;
    type Op = Step;
    type Metadata = ();

    fn init() -> RowState {
        RowState::default()
    }

    fn step(&row: &RowState, step: &Step) -> (bool, RowState) {
        match *step {
            Step::Read(seen) => (seen == row, row),
            Step::Stamp(stamp) => (true, RowState { stamp: stamp.max(row.stamp), ..row }),
            Step::Increment { answer } => (
                answer.is_none_or(|counter| counter == row.counter + 1),
                RowState { counter: row.counter + 1, ..row },
            ),
            Step::Add => (true, RowState { sum: row.sum + 1, ..row }),
            Step::Swap { from, to, answer } => {
                let matched = row.token == from;
                (
                    answer.is_none_or(|answer| answer == matched),
                    RowState { token: if matched { to } else { row.token }, ..row },
                )
            }
        }
    }
}

#[derive(Default)]
pub struct History {
    clock: Cell<i64>,
    calls: RefCell<Vec<(usize, Operation<RowModel>)>>,
}

/// When a call whose outcome is unknown returns. It may take effect at any time, or never.
pub const NEVER: i64 = i64::MAX;

impl History {
    /// Later than every earlier answer.
    pub fn now(&self) -> i64 {
        self.clock.replace(self.clock.get() + 1)
    }

    pub fn record(&self, row: usize, call_time: i64, return_time: i64, op: Step) {
        tracing::debug!(target: "simulation", "row {row}, from {call_time} to {return_time}: {op:?}");
        self.calls
            .borrow_mut()
            .push((row, Operation { client_id: None, call_time, return_time, op, metadata: None }));
    }

    pub fn check(&self, row: usize) -> Result<(), String> {
        let calls = self.calls.borrow();
        let calls: Vec<_> =
            calls.iter().filter(|call| call.0 == row).map(|call| call.1.clone()).collect();
        match check_operations_timeout(&calls, Duration::from_mins(1)) {
            CheckResult::Ok => Ok(()),
            CheckResult::Illegal => Err(format!("the history of row {row} is not linearizable")),
            CheckResult::Unknown => Err(format!("the history of row {row} took too long to check")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_may_be_missed_only_if_it_was_never_answered() {
        for (answered, is_legal) in [(1, false), (NEVER, true)] {
            let history = History::default();
            history.record(0, 0, answered, Step::Stamp(5));
            history.record(0, 2, 3, Step::Read(RowState::default()));
            assert_eq!(history.check(0).is_ok(), is_legal);
        }
    }
}
