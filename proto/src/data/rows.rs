//! Which table, and which of its rows, a request is about.

use ostraca_model::{self as model, Error, Result, limits};

use super::row_range::{EndKey, StartKey};
use super::{RowRange, RowSet};

/// A request that names a view is refused: ignoring it would reach more than the view allows.
pub fn target_table<'a>(table_name: &'a str, view_names: &[&str]) -> Result<&'a str> {
    match (table_name, view_names.iter().all(|view| view.is_empty())) {
        ("", true) => Err(Error::invalid("table_name is required")),
        (_, true) => Ok(table_name),
        ("", false) => {
            Err(Error::unimplemented("authorized and materialized views are not supported"))
        }
        (_, false) => Err(Error::invalid("table_name and a view name cannot both be set")),
    }
}

/// No set, or an empty one, is the whole table.
pub fn parse_row_set(rows: Option<RowSet>) -> Result<model::RowSet> {
    let RowSet { row_keys, row_ranges } = rows.unwrap_or_default();
    let mut ranges = Vec::with_capacity(row_keys.len() + row_ranges.len());
    for key in row_keys {
        limits::check_row_key("rows.row_keys", &key)?;
        ranges.push(model::RowRange::single(key));
    }
    for range in row_ranges {
        ranges.push(parse_row_range("rows.row_ranges", range)?);
    }
    if ranges.is_empty() {
        ranges.push(model::RowRange::default());
    }
    Ok(model::RowSet::union(ranges))
}

/// An empty key is no bound.
pub fn parse_row_range(field: &str, range: RowRange) -> Result<model::RowRange> {
    let (start, start_open) = match range.start_key {
        Some(StartKey::StartKeyOpen(key)) => (key, true),
        Some(StartKey::StartKeyClosed(key)) => (key, false),
        None => Default::default(),
    };
    let (end, end_open) = match range.end_key {
        Some(EndKey::EndKeyOpen(key)) => (key, true),
        Some(EndKey::EndKeyClosed(key)) => (key, false),
        None => Default::default(),
    };
    if !end.is_empty() && (start > end || (start == end && (start_open || end_open))) {
        return Err(Error::invalid("start_key must be less than end_key").within(field));
    }
    let after = model::RowRange::successor;
    Ok(model::RowRange {
        start: if start_open { after(&start) } else { start },
        end: (!end.is_empty()).then(|| if end_open { end } else { after(&end) }),
    })
}
