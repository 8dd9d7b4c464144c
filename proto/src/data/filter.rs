//! Checks a whole filter tree before any row is read, so that errors never depend on the data.

use std::ops::Bound::{Excluded, Included, Unbounded};

use ostraca_model::filter::{ByteRange, Filter, Pattern};
use ostraca_model::{Error, Result, limits};
use prost::Message;

use super::column_range::{EndQualifier, StartQualifier};
use super::mutations::time_range;
use super::value_range::{EndValue, StartValue};
use super::{FilterKind, Filters, RowFilter};

pub fn parse_filter(field: &str, filter: Option<RowFilter>) -> Result<Filter> {
    let Some(mut filter) = filter else { return Ok(Filter::PassAll) };
    let visible = std::mem::take(&mut filter.visible);
    limits::check_bytes(field, filter.encoded_len(), limits::FILTER_BYTES)?;
    let checked = parse(filter).and_then(|filter| filter.check_shape().map(|()| filter));
    let filter = checked.map_err(|error| error.within(field))?;
    Ok(if visible.is_empty() { filter } else { filter.seeing_only(visible) })
}

/// For a filter that is to be sent on. One that is too deep to decode would end a shared pipe.
pub fn check_nesting(field: &str, filter: Option<&RowFilter>) -> Result<()> {
    fn fits(filter: &RowFilter, levels: usize) -> bool {
        let fit = |child| levels > 0 && fits(child, levels - 1);
        match &filter.kind {
            Some(FilterKind::Chain(list) | FilterKind::Interleave(list)) => {
                list.filters.iter().all(fit)
            }
            Some(FilterKind::Condition(c)) => {
                [&c.predicate_filter, &c.true_filter, &c.false_filter]
                    .into_iter()
                    .flatten()
                    .all(fit)
            }
            _ => true,
        }
    }
    let fits = filter.is_none_or(|filter| fits(filter, limits::FILTER_DEPTH));
    require(fits, "filter is nested more than 20 deep").map_err(|error| error.within(field))
}

fn parse(filter: RowFilter) -> Result<Filter> {
    if let Some(tag) = filter.unknown_field {
        return Err(Error::invalid(format!("field {tag} of RowFilter is not a known filter")));
    }
    let members = |list: Filters| list.filters.into_iter().map(parse).collect::<Result<_>>();
    let branch = |filter: Option<RowFilter>, absent| filter.map_or(Ok(absent), parse).map(Box::new);
    let Some(kind) = filter.kind else { return Ok(Filter::PassAll) };
    Ok(match kind {
        FilterKind::Chain(list) => Filter::Chain(members(list)?),
        FilterKind::Interleave(list) => Filter::Interleave(members(list)?),
        FilterKind::Condition(condition) => Filter::Condition {
            predicate: branch(condition.predicate_filter, Filter::PassAll)?,
            then: branch(condition.true_filter, Filter::BlockAll)?,
            otherwise: branch(condition.false_filter, Filter::BlockAll)?,
        },
        FilterKind::Sink(set) => flag("sink", set, Filter::Sink)?,
        FilterKind::PassAll(set) => flag("pass_all_filter", set, Filter::PassAll)?,
        FilterKind::BlockAll(set) => flag("block_all_filter", set, Filter::BlockAll)?,
        FilterKind::StripValue(set) => flag("strip_value_transformer", set, Filter::StripValue)?,
        FilterKind::RowKeyRegex(regex) => Filter::RowKey(pattern("row_key_regex_filter", &regex)?),
        FilterKind::ValueRegex(regex) => Filter::Value(pattern("value_regex_filter", &regex)?),
        FilterKind::ColumnQualifierRegex(regex) => {
            Filter::Qualifier(pattern("column_qualifier_regex_filter", &regex)?)
        }
        FilterKind::FamilyNameRegex(regex) => {
            require(!regex.contains(':'), "family_name_regex_filter must not contain ':'")?;
            Filter::Family(pattern("family_name_regex_filter", regex.as_bytes())?)
        }
        FilterKind::RowSample(share) => {
            require(0.0 < share && share < 1.0, "row_sample_filter must be between 0 and 1")?;
            Filter::RowSample(share)
        }
        FilterKind::ColumnRange(range) => {
            let start = range.start_qualifier.map_or(Unbounded, |start| match start {
                StartQualifier::StartQualifierClosed(qualifier) => Included(qualifier),
                StartQualifier::StartQualifierOpen(qualifier) => Excluded(qualifier),
            });
            let end = range.end_qualifier.map_or(Unbounded, |end| match end {
                EndQualifier::EndQualifierClosed(qualifier) => Included(qualifier),
                EndQualifier::EndQualifierOpen(qualifier) => Excluded(qualifier),
            });
            let qualifiers = ordered("column_range_filter", (start, end))?;
            Filter::ColumnRange { family: range.family_name, qualifiers }
        }
        FilterKind::ValueRange(range) => {
            let start = range.start_value.map_or(Unbounded, |start| match start {
                StartValue::StartValueClosed(value) => Included(value),
                StartValue::StartValueOpen(value) => Excluded(value),
            });
            let end = range.end_value.map_or(Unbounded, |end| match end {
                EndValue::EndValueClosed(value) => Included(value),
                EndValue::EndValueOpen(value) => Excluded(value),
            });
            Filter::ValueRange(ordered("value_range_filter", (start, end))?)
        }
        FilterKind::TimestampRange(range) => {
            let range = time_range(range);
            let in_order = range.end.is_none_or(|end| range.start <= end);
            require(in_order, "timestamp_range_filter starts after it ends")?;
            Filter::Timestamps(range)
        }
        FilterKind::ValueBitmask(bitmask) => Filter::ValueBitmask(bitmask.mask),
        FilterKind::CellsPerRowOffset(n) => {
            Filter::RowOffset(at_least("cells_per_row_offset_filter", n, 0)?)
        }
        FilterKind::CellsPerRowLimit(n) => {
            Filter::RowLimit(at_least("cells_per_row_limit_filter", n, 1)?)
        }
        FilterKind::CellsPerColumnLimit(n) => {
            Filter::ColumnLimit(at_least("cells_per_column_limit_filter", n, 1)?)
        }
        FilterKind::ApplyLabel(label) => {
            let legal = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
            require(
                (1..=limits::LABEL_CHARS).contains(&label.len()) && label.bytes().all(legal),
                "apply_label_transformer must be 1 to 15 characters from a-z, 0-9 and -",
            )?;
            Filter::Label(label)
        }
    })
}

fn require(holds: bool, fault: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid(fault)) }
}

fn flag(field: &str, set: bool, filter: Filter) -> Result<Filter> {
    set.then_some(filter)
        .ok_or_else(|| Error::invalid(format!("{field} must be true if it is set")))
}

fn pattern(field: &str, regex: &[u8]) -> Result<Pattern> {
    Pattern::new(regex).map_err(|error| error.within(field))
}

fn at_least(field: &str, count: i32, least: i32) -> Result<u32> {
    if count < least {
        return Err(Error::invalid(format!("{field} must be at least {least}, but is {count}")));
    }
    Ok(count as u32)
}

fn ordered(field: &str, range: ByteRange) -> Result<ByteRange> {
    match &range {
        (Included(start) | Excluded(start), Included(end) | Excluded(end)) if start > end => {
            Err(Error::invalid(format!("{field} starts after it ends")))
        }
        _ => Ok(range),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_from_a_newer_protocol_is_refused_rather_than_ignored() {
        // A chain that holds one filter, whose only field is number 99.
        let filter = RowFilter::decode(&b"\x0a\x05\x0a\x03\x98\x06\x01"[..]).unwrap();
        let forwarded = RowFilter::decode(&filter.encode_to_vec()[..]).unwrap();
        let error = parse_filter("filter", Some(forwarded)).unwrap_err();
        assert!(error.to_string().contains("field 99"), "{error}");
    }
}
