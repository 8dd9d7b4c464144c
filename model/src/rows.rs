//! Ranges and sets of row keys.

use std::collections::VecDeque;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::compare;

/// The keys from `start` up to, but not including, `end`. The default is every key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowRange {
    pub start: Bytes,
    pub end: Option<Bytes>,
}

impl RowRange {
    /// The least key above `key`.
    pub fn successor(key: &[u8]) -> Bytes {
        [key, &[0]].concat().into()
    }

    pub fn single(key: Bytes) -> Self {
        Self { end: Some(Self::successor(&key)), start: key }
    }

    pub fn prefix(prefix: Bytes) -> Self {
        let end = prefix
            .iter()
            .rposition(|&byte| byte < 0xff)
            .map(|last| [&prefix[..last], &[prefix[last] + 1]].concat().into());
        Self { start: prefix, end }
    }

    /// Ranges that cover every key, one starting at each of `starts`.
    pub fn tiling(mut starts: Vec<Bytes>) -> impl Iterator<Item = Self> {
        starts.push(Bytes::new());
        starts.sort_unstable();
        starts.dedup();
        (0..starts.len())
            .map(move |at| Self { start: starts[at].clone(), end: starts.get(at + 1).cloned() })
    }

    /// Whether the range holds exactly one key, `start`.
    pub fn is_single(&self) -> bool {
        self.end.as_deref().is_some_and(|end| Self::is_successor(&self.start, end))
    }

    /// Whether `next` is the least key above `key`.
    pub fn is_successor(key: &[u8], next: &[u8]) -> bool {
        next.split_last() == Some((&0, key))
    }

    pub fn is_empty(&self) -> bool {
        self.ends_by(&self.start)
    }

    /// Whether `key`, and so every later key, lies past the range.
    #[inline]
    pub fn ends_by(&self, key: &[u8]) -> bool {
        self.end.as_deref().is_some_and(|end| compare(end, key).is_le())
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        compare(&self.start, key).is_le() && !self.ends_by(key)
    }

    /// Whether every key of `other` is in the range.
    pub fn covers(&self, other: &Self) -> bool {
        compare(&self.start, &other.start).is_le()
            && self.end.as_ref().is_none_or(|end| other.ends_by(end))
    }

    /// Whether any key from `first` to `last`, both included, is in the range.
    pub fn touches(&self, first: &[u8], last: &[u8]) -> bool {
        compare(&self.start, last).is_le() && !self.ends_by(first)
    }

    #[must_use]
    pub fn intersect(&self, other: &Self) -> Self {
        Self {
            start: std::cmp::max_by(&self.start, &other.start, |a, b| compare(a, b)).clone(),
            end: self.end.iter().chain(&other.end).min().cloned(),
        }
    }
}

/// Sorted ranges, none empty, that do not overlap. A read consumes it from either end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RowSet(VecDeque<RowRange>);

impl RowSet {
    pub fn union(mut ranges: Vec<RowRange>) -> Self {
        ranges.retain(|range| !range.is_empty());
        ranges.sort_unstable_by(|a, b| a.start.cmp(&b.start));
        ranges.dedup_by(|next, kept| {
            let overlaps = !kept.ends_by(&next.start);
            if overlaps {
                kept.end = kept.end.take().zip(next.end.take()).map(|(a, b)| a.max(b));
            }
            overlaps
        });
        Self(ranges.into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The least range that covers them all, if there are any.
    pub fn hull(&self) -> RowRange {
        let ends = self.0.front().zip(self.0.back());
        ends.map(|(first, last)| RowRange { start: first.start.clone(), end: last.end.clone() })
            .unwrap_or_default()
    }

    /// The ranges as a read in this direction comes to them.
    pub fn in_order(&self, reversed: bool) -> impl Iterator<Item = &RowRange> {
        let mut ranges = self.0.iter();
        std::iter::from_fn(move || if reversed { ranges.next_back() } else { ranges.next() })
    }

    /// Removes and returns as much of that range as lies within `bounds`.
    ///
    /// The read must already have reached `bounds`, so that nothing is passed over.
    pub fn take_within(&mut self, bounds: &RowRange, reversed: bool) -> Option<RowRange> {
        if reversed {
            let last = self.0.back_mut().filter(|last| !last.ends_by(&bounds.start))?;
            if last.start >= bounds.start {
                return self.0.pop_back();
            }
            let end = last.end.replace(bounds.start.clone());
            return Some(RowRange { start: bounds.start.clone(), end });
        }
        let first = self.0.front_mut().filter(|first| !bounds.ends_by(&first.start))?;
        match &bounds.end {
            Some(end) if !first.ends_by(end) => Some(RowRange {
                start: std::mem::replace(&mut first.start, end.clone()),
                end: Some(end.clone()),
            }),
            _ => self.0.pop_front(),
        }
    }

    /// Removes all that a read in this direction comes to before it has left `bounds`.
    #[must_use]
    pub fn take_all_within(&mut self, bounds: &RowRange, reversed: bool) -> Self {
        let mut taken: VecDeque<_> =
            std::iter::from_fn(|| self.take_within(bounds, reversed)).collect();
        if reversed {
            taken.make_contiguous().reverse();
        }
        Self(taken)
    }

    /// Returns the part of a taken range that lies beyond `last_row`, where the read paused.
    pub fn put_back(&mut self, mut range: RowRange, last_row: &[u8], reversed: bool) {
        if reversed {
            range.end = Some(Bytes::copy_from_slice(last_row));
        } else {
            range.start = RowRange::successor(last_row);
        }
        match (range.is_empty(), reversed) {
            (true, _) => {}
            (false, true) => self.0.push_back(range),
            (false, false) => self.0.push_front(range),
        }
    }
}

impl From<RowRange> for RowSet {
    fn from(range: RowRange) -> Self {
        Self::union(vec![range])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn range(start: &'static str, end: &'static str) -> RowRange {
        RowRange { start: start.into(), end: (!end.is_empty()).then(|| end.into()) }
    }

    #[test]
    fn a_prefix_of_high_bytes_has_no_end() {
        assert_eq!(RowRange::prefix(Bytes::from_static(b"\xff\xff")).end, None);
        assert_eq!(RowRange::prefix(Bytes::from_static(b"a\xff")).end, Some("b".into()));
    }

    #[test]
    fn a_union_merges_overlaps_and_drops_empty_ranges() {
        let set = RowSet::union(vec![
            range("x", ""),
            range("b", "d"),
            range("m", "m"),
            range("a", "c"),
            range("y", "z"),
        ]);
        assert_eq!(set.0, [range("a", "d"), range("x", "")]);
    }

    #[test]
    fn taking_clips_to_the_bounds_and_keeps_the_rest() {
        let mut set = RowSet::from(range("a", "z"));
        assert_eq!(set.take_within(&range("", "f"), false), Some(range("a", "f")));
        assert_eq!(set.take_within(&range("", "f"), false), None);
        assert_eq!(set.take_within(&range("t", ""), true), Some(range("t", "z")));
        assert_eq!(set.take_within(&range("t", ""), true), None);
        assert_eq!(set.0, [range("f", "t")]);
    }
}
