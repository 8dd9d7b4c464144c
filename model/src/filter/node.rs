//! One filter of a tree, with its state for the current row.
//!
//! No filter reorders cells or changes their keys. So a node works on the copies of one
//! stored cell at a time, and an interleave needs no merge.

use std::cmp::Reverse;
use std::ops::{Bound, RangeBounds};

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{ByteRange, Filter, Pattern};
use crate::{Cell, Result, Schema, TimeRange};

/// How far a reader may jump, because a filter would pass nothing on the way. Nearest first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skip {
    Nothing,
    /// To the newest cell of this column that is at or below the timestamp.
    ToTimestamp(Reverse<i64>),
    Column,
    /// To the first column of this family that is at or above the qualifier.
    ToQualifier(Bytes),
    Family,
    Row,
}

pub struct Input<'a> {
    pub cell: Cell<'a>,
    pub column: u64,
}

/// What the filters so far have done to one copy of a cell.
#[derive(Clone, Copy, Default)]
pub struct CellCopy {
    stripped: bool,
    pub label: Option<usize>,
}

impl CellCopy {
    pub fn value<'a>(&self, cell: &Cell<'a>) -> &'a [u8] {
        if self.stripped { &[] } else { cell.value }
    }
}

#[derive(Default)]
pub struct Copies {
    /// A stack: each node rewrites the copies from some position up.
    pub passed: Vec<CellCopy>,
    pub sunk: Vec<CellCopy>,
}

impl Copies {
    pub fn start(&mut self) {
        self.sunk.clear();
        self.passed.clear();
        self.passed.push(CellCopy::default());
    }
}

pub enum Node {
    PassAll,
    BlockAll,
    /// Each member comes with the least skip that those before it can bear, if any.
    Chain(Vec<(Node, Option<Skip>)>),
    Interleave(Vec<Node>),
    Condition(Box<Condition>),
    Sink,
    Row {
        test: RowTest,
        verdict: Option<bool>,
    },
    Family(Pattern),
    Qualifier(Pattern),
    Columns {
        family: Option<String>,
        qualifiers: ByteRange,
    },
    Timestamps(TimeRange),
    Value(ValueTest),
    RowOffset {
        offset: usize,
        seen: usize,
    },
    RowLimit {
        limit: usize,
        seen: usize,
    },
    ColumnLimit {
        limit: usize,
        seen: usize,
        column: Option<u64>,
    },
    StripValue,
    Label(usize),
}

pub enum RowTest {
    Key(Pattern),
    /// Hashing the key gives the same answer on every pass over the row.
    Sample {
        seed: u64,
        threshold: u64,
    },
}

pub enum ValueTest {
    Pattern(Pattern),
    Range(ByteRange),
    Bitmask(Bytes),
}

pub struct Condition {
    predicate: Node,
    then: Node,
    otherwise: Node,
    state: Decision,
}

#[derive(Clone, Copy)]
enum Decision {
    Waiting,
    Probing { matched: bool },
    Made { matched: bool },
}

impl Node {
    pub fn new(
        filter: &Filter,
        schema: &Schema,
        labels: &mut Vec<String>,
        seed: &mut u64,
    ) -> Result<Self> {
        let mut child = |filter| Self::new(filter, schema, labels, seed);
        Ok(match filter {
            Filter::PassAll => Self::PassAll,
            Filter::BlockAll => Self::BlockAll,
            Filter::Chain(members) => {
                let mut bearable = Some(Skip::Nothing);
                let mut nodes = Vec::with_capacity(members.len());
                for member in members {
                    nodes.push((child(member)?, bearable.clone()));
                    bearable = bearable.zip(least_bearable_skip(member)).map(|(a, b)| a.max(b));
                }
                Self::Chain(nodes)
            }
            Filter::Interleave(members) => {
                Self::Interleave(members.iter().map(child).collect::<Result<_>>()?)
            }
            Filter::Condition { predicate, then, otherwise } => {
                Self::Condition(Box::new(Condition {
                    predicate: child(predicate)?,
                    then: child(then)?,
                    otherwise: child(otherwise)?,
                    state: Decision::Waiting,
                }))
            }
            Filter::Sink => Self::Sink,
            Filter::RowKey(pattern) => {
                Self::Row { test: RowTest::Key(pattern.clone()), verdict: None }
            }
            Filter::RowSample(share) => {
                *seed = xxh3_64_with_seed(&[], *seed);
                let threshold = (share * u64::MAX as f64) as u64;
                Self::Row { test: RowTest::Sample { seed: *seed, threshold }, verdict: None }
            }
            Filter::Family(pattern) => {
                if let Some(name) = pattern.literal() {
                    schema.family(&String::from_utf8_lossy(name))?;
                }
                Self::Family(pattern.clone())
            }
            Filter::Qualifier(pattern) => match pattern.literal() {
                Some(exact) => {
                    let bound = Bound::Included(exact.clone());
                    Self::Columns { family: None, qualifiers: (bound.clone(), bound) }
                }
                None => Self::Qualifier(pattern.clone()),
            },
            Filter::ColumnRange { family, qualifiers } => Self::Columns {
                family: Some(schema.family(family)?.name.clone()),
                qualifiers: qualifiers.clone(),
            },
            Filter::Timestamps(range) => Self::Timestamps(*range),
            Filter::Value(pattern) => Self::Value(ValueTest::Pattern(pattern.clone())),
            Filter::ValueRange(range) => Self::Value(ValueTest::Range(range.clone())),
            Filter::ValueBitmask(mask) => Self::Value(ValueTest::Bitmask(mask.clone())),
            Filter::RowOffset(offset) => Self::RowOffset { offset: *offset as usize, seen: 0 },
            Filter::RowLimit(limit) => Self::RowLimit { limit: *limit as usize, seen: 0 },
            Filter::ColumnLimit(limit) => {
                Self::ColumnLimit { limit: *limit as usize, seen: 0, column: None }
            }
            Filter::StripValue => Self::StripValue,
            Filter::Label(label) => {
                labels.push(label.clone());
                Self::Label(labels.len() - 1)
            }
        })
    }

    /// Forgets the last pass. What was learnt about the row is kept unless it is a new one.
    pub fn reset(&mut self, new_row: bool) {
        match self {
            Self::Chain(members) => members.iter_mut().for_each(|(node, _)| node.reset(new_row)),
            Self::Interleave(members) => members.iter_mut().for_each(|node| node.reset(new_row)),
            Self::Condition(condition) => {
                let Condition { predicate, then, otherwise, state } = &mut **condition;
                [predicate, then, otherwise].into_iter().for_each(|node| node.reset(new_row));
                match *state {
                    _ if new_row => *state = Decision::Waiting,
                    Decision::Probing { matched } => *state = Decision::Made { matched },
                    _ => {}
                }
            }
            Self::Row { verdict, .. } if new_row => *verdict = None,
            Self::RowOffset { seen, .. } | Self::RowLimit { seen, .. } => *seen = 0,
            Self::ColumnLimit { column, .. } => *column = None,
            _ => {}
        }
    }

    /// Makes the next pass decide the first condition whose input is settled, if one is left.
    pub fn start_probe(&mut self) -> bool {
        match self {
            Self::Chain(members) => members.iter_mut().any(|(node, _)| node.start_probe()),
            Self::Interleave(members) => members.iter_mut().any(Self::start_probe),
            Self::Condition(condition) => match condition.state {
                Decision::Made { matched } => condition.branch(matched).start_probe(),
                _ => {
                    if !condition.predicate.start_probe() {
                        condition.state = Decision::Probing { matched: false };
                    }
                    true
                }
            },
            _ => false,
        }
    }

    /// Replaces `copies.passed[from..]`, which is not empty, with this filter's output.
    pub fn apply(&mut self, input: &Input<'_>, copies: &mut Copies, from: usize) -> Skip {
        let cell = &input.cell;
        let offered = copies.passed.len() - from;
        let all_if = |passes, otherwise| if passes { Ok(offered) } else { Err(otherwise) };
        let kept = match self {
            Self::Chain(members) => return apply_chain(members, input, copies, from),
            Self::Interleave(members) => return apply_interleave(members, input, copies, from),
            Self::Condition(condition) => return condition.apply(input, copies, from),
            Self::PassAll => Ok(offered),
            Self::BlockAll => Err(Skip::Row),
            Self::Sink => {
                copies.sunk.extend_from_slice(&copies.passed[from..]);
                Ok(0)
            }
            Self::Row { test, verdict } => {
                all_if(*verdict.get_or_insert_with(|| test.passes(cell.row)), Skip::Row)
            }
            Self::Family(pattern) => all_if(pattern.matches(cell.family.as_bytes()), Skip::Family),
            Self::Qualifier(pattern) => all_if(pattern.matches(cell.qualifier), Skip::Column),
            Self::Columns { family: Some(family), .. } if family != cell.family => {
                Err(if **family < *cell.family { Skip::Row } else { Skip::Family })
            }
            Self::Columns { qualifiers, .. } => match &qualifiers.0 {
                Bound::Included(start) | Bound::Excluded(start) if cell.qualifier < start => {
                    Err(Skip::ToQualifier(start.clone()))
                }
                Bound::Excluded(start) if cell.qualifier == start => Err(Skip::Column),
                _ => all_if(holds(qualifiers, cell.qualifier), Skip::Family),
            },
            Self::Timestamps(range) => match range.end {
                Some(end) if cell.timestamp >= end => {
                    Err(Skip::ToTimestamp(Reverse(end.saturating_sub(1))))
                }
                _ => all_if(range.contains(cell.timestamp), Skip::Column),
            },
            Self::Value(test) => {
                let failed = |copy: &mut CellCopy| !test.passes(copy.value(cell));
                Ok(offered - copies.passed.extract_if(from.., failed).count())
            }
            Self::RowOffset { offset, seen } => {
                let dropped = count_towards(*offset, seen, offered);
                copies.passed.drain(from..from + dropped);
                Ok(offered - dropped)
            }
            Self::RowLimit { limit, seen } => {
                copies.passed.truncate(from + count_towards(*limit, seen, offered));
                return if seen == limit { Skip::Row } else { Skip::Nothing };
            }
            Self::ColumnLimit { limit, seen, column } => {
                if column.replace(input.column) != Some(input.column) {
                    *seen = 0;
                }
                copies.passed.truncate(from + count_towards(*limit, seen, offered));
                return if seen == limit { Skip::Column } else { Skip::Nothing };
            }
            Self::StripValue => {
                copies.passed[from..].iter_mut().for_each(|copy| copy.stripped = true);
                Ok(offered)
            }
            Self::Label(label) => {
                copies.passed[from..].iter_mut().for_each(|copy| copy.label = Some(*label));
                Ok(offered)
            }
        };
        copies.passed.truncate(from + kept.as_ref().unwrap_or(&0));
        kept.err().unwrap_or(Skip::Nothing)
    }
}

/// Counts as many of `offered` as fit below `limit`, and returns how many did.
fn count_towards(limit: usize, seen: &mut usize, offered: usize) -> usize {
    let counted = offered.min(limit - *seen);
    *seen += counted;
    counted
}

fn holds((start, end): &ByteRange, bytes: &[u8]) -> bool {
    let bounds = (start.as_ref().map(|start| &start[..]), end.as_ref().map(|end| &end[..]));
    RangeBounds::<[u8]>::contains(&bounds, bytes)
}

/// A filter that counts cells would miscount after a jump within what it counts over, and
/// one that feeds a sink or a predicate must see every cell.
fn least_bearable_skip(filter: &Filter) -> Option<Skip> {
    match filter {
        Filter::Sink | Filter::Condition { .. } => None,
        Filter::RowOffset(_) | Filter::RowLimit(_) => Some(Skip::Row),
        Filter::ColumnLimit(_) => Some(Skip::Column),
        _ => filter
            .children()
            .try_fold(Skip::Nothing, |least, child| Some(least.max(least_bearable_skip(child)?))),
    }
}

fn apply_chain(
    members: &mut [(Node, Option<Skip>)],
    input: &Input<'_>,
    copies: &mut Copies,
    from: usize,
) -> Skip {
    let mut farthest = Skip::Nothing;
    for (member, bearable) in members {
        let skip = member.apply(input, copies, from);
        if bearable.as_ref().is_some_and(|least| skip >= *least) {
            farthest = farthest.max(skip);
        }
        if copies.passed.len() == from {
            break;
        }
    }
    farthest
}

fn apply_interleave(
    members: &mut [Node],
    input: &Input<'_>,
    copies: &mut Copies,
    from: usize,
) -> Skip {
    let offered = from..copies.passed.len();
    let mut nearest = Skip::Row;
    for member in members {
        let top = copies.passed.len();
        copies.passed.extend_from_within(offered.clone());
        nearest = nearest.min(member.apply(input, copies, top));
    }
    copies.passed.drain(offered);
    nearest
}

impl Condition {
    fn branch(&mut self, matched: bool) -> &mut Node {
        if matched { &mut self.then } else { &mut self.otherwise }
    }

    fn apply(&mut self, input: &Input<'_>, copies: &mut Copies, from: usize) -> Skip {
        if let Decision::Made { matched } = self.state {
            return self.branch(matched).apply(input, copies, from);
        }
        let mut skip = self.predicate.apply(input, copies, from);
        if let Decision::Probing { matched } = &mut self.state {
            *matched |= copies.passed.len() > from;
            if *matched {
                skip = Skip::Row;
            }
        }
        copies.passed.truncate(from);
        skip
    }
}

impl RowTest {
    fn passes(&self, row: &[u8]) -> bool {
        match self {
            Self::Key(pattern) => pattern.matches(row),
            Self::Sample { seed, threshold } => xxh3_64_with_seed(row, *seed) < *threshold,
        }
    }
}

impl ValueTest {
    fn passes(&self, value: &[u8]) -> bool {
        match self {
            Self::Pattern(pattern) => pattern.matches(value),
            Self::Range(range) => holds(range, value),
            Self::Bitmask(mask) => {
                value.len() == mask.len()
                    && value.iter().zip(mask).all(|(byte, bits)| byte & bits == *bits)
            }
        }
    }
}
