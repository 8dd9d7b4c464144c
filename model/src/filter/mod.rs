//! Row filters: the tree that a client sends, and its evaluation cell by cell.

mod evaluator;
mod node;
mod pattern;
mod re2;
mod scope;

use std::ops::Bound;

use bytes::Bytes;

use crate::{Error, Result, TimeRange, limits};

pub use evaluator::Evaluator;
pub use node::Skip;
pub use pattern::Pattern;
pub use scope::Scope;

pub type ByteRange = (Bound<Bytes>, Bound<Bytes>);

/// Maps one row's ordered cells to another ordered list.
#[derive(Clone, Debug, Default)]
pub enum Filter {
    #[default]
    PassAll,
    BlockAll,
    Chain(Vec<Filter>),
    Interleave(Vec<Filter>),
    Condition {
        predicate: Box<Filter>,
        then: Box<Filter>,
        otherwise: Box<Filter>,
    },
    /// Sends its input straight to the result.
    Sink,
    RowKey(Pattern),
    RowSample(f64),
    Family(Pattern),
    Qualifier(Pattern),
    ColumnRange {
        family: String,
        qualifiers: ByteRange,
    },
    Timestamps(TimeRange),
    Value(Pattern),
    ValueRange(ByteRange),
    ValueBitmask(Bytes),
    RowOffset(u32),
    RowLimit(u32),
    ColumnLimit(u32),
    StripValue,
    Label(String),
}

impl Filter {
    /// Checks the rules about how filters combine.
    pub fn check_shape(&self) -> Result<()> {
        self.check_within(0)?;
        let (passed, sunk) = self.most_copies();
        if passed.saturating_add(sunk) > limits::FILTER_COPIES_PER_CELL {
            return Err(Error::invalid(format!(
                "filter can make more than {} copies of one cell",
                limits::FILTER_COPIES_PER_CELL
            )));
        }
        Ok(())
    }

    /// The filter as it would work if the table had only these families. Theirs are the only cells
    /// that enter it, so no condition, limit or offset can tell of any other.
    #[must_use]
    pub fn seeing_only(mut self, families: Vec<String>) -> Self {
        self.forget_all_but(&families);
        let visible = Self::Family(Pattern::one_of(families));
        if matches!(self, Self::PassAll) { visible } else { Self::Chain(vec![visible, self]) }
    }

    /// A filter that names a family fails if there is none such, and so would tell which there are.
    fn forget_all_but(&mut self, families: &[String]) {
        let is_hidden = |name: &[u8]| !families.iter().any(|family| family.as_bytes() == name);
        match self {
            Self::ColumnRange { family, .. } if is_hidden(family.as_bytes()) => {
                *self = Self::BlockAll
            }
            Self::Family(pattern) if pattern.literal().is_some_and(|name| is_hidden(name)) => {
                *self = Self::BlockAll
            }
            Self::Chain(members) | Self::Interleave(members) => {
                members.iter_mut().for_each(|member| member.forget_all_but(families));
            }
            Self::Condition { predicate, then, otherwise } => {
                [predicate, then, otherwise]
                    .into_iter()
                    .for_each(|part| part.forget_all_but(families));
            }
            _ => {}
        }
    }

    fn check_within(&self, depth: usize) -> Result<()> {
        let labels = |member: &&Self| member.contains(&|f| matches!(f, Self::Label(_)));
        let fault = match self {
            _ if depth > limits::FILTER_DEPTH => "filter is nested more than 20 deep",
            Self::Chain(members) if members.iter().filter(labels).count() > 1 => {
                "filter has a chain with more than one apply_label_transformer"
            }
            Self::Condition { .. } if self.contains(&|f| matches!(f, Self::Sink)) => {
                "filter has a sink inside a condition"
            }
            _ => return self.children().try_for_each(|child| child.check_within(depth + 1)),
        };
        Err(Error::invalid(fault))
    }

    /// The most copies of one cell that can be in flight, and that can reach a sink.
    fn most_copies(&self) -> (usize, usize) {
        let children = self.children().map(Self::most_copies);
        match self {
            Self::Sink => (1, 1),
            Self::Chain(_) => children.fold((1, 0), |(passed, sunk), child| {
                (
                    passed.saturating_mul(child.0),
                    sunk.saturating_add(passed.saturating_mul(child.1)),
                )
            }),
            Self::Interleave(members) if !members.is_empty() => children
                .fold((0, 0), |sum, child| {
                    (sum.0.saturating_add(child.0), sum.1.saturating_add(child.1))
                }),
            _ => children.max().unwrap_or((1, 0)),
        }
    }

    fn children(&self) -> impl Iterator<Item = &Self> {
        let (members, branches) = match self {
            Self::Chain(members) | Self::Interleave(members) => (&members[..], None),
            Self::Condition { predicate, then, otherwise } => {
                (&[][..], Some([&**predicate, then, otherwise]))
            }
            _ => (&[][..], None),
        };
        members.iter().chain(branches.into_iter().flatten())
    }

    fn contains(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.children().any(|child| child.contains(test))
    }
}
