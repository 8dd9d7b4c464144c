//! Keeps reads and writes within a caller's families.

use ostraca_model::Result;
use ostraca_model::access::{Caller, Families, Level};
use ostraca_proto::data::mutation::Mutation as Kind;
use ostraca_proto::data::{FilterKind, Filters, Mutation, RowFilter};

/// A filter that behaves as if the table had only these families. Theirs are the only cells that
/// enter `filter`, so no condition, limit or offset in it can tell of any other.
pub fn restrict(filter: Option<RowFilter>, families: &Families<'_>) -> Option<RowFilter> {
    let Families::Only(names) = families else { return filter };
    let pattern = ostraca_model::filter::any_of(names.iter().copied());
    let mut filters: Vec<RowFilter> =
        [FilterKind::FamilyNameRegex(pattern).into()].into_iter().chain(filter).collect();
    filters.iter_mut().for_each(|filter| hide_names(filter, families));
    Some(FilterKind::Chain(Filters { filters }).into())
}

/// A range of columns fails if its family does not exist, and so would tell which do.
fn hide_names(filter: &mut RowFilter, families: &Families<'_>) {
    match &mut filter.kind {
        Some(FilterKind::ColumnRange(range)) if !families.contains(&range.family_name) => {
            filter.kind = Some(FilterKind::BlockAll(true));
        }
        Some(FilterKind::Chain(list) | FilterKind::Interleave(list)) => {
            list.filters.iter_mut().for_each(|member| hide_names(member, families));
        }
        Some(FilterKind::Condition(parts)) => {
            let parts =
                [&mut parts.predicate_filter, &mut parts.true_filter, &mut parts.false_filter];
            parts.into_iter().flatten().for_each(|part| hide_names(part, families));
        }
        _ => {}
    }
}

/// Deleting a row is left to the caller of this, which has to ask for the table's families.
pub fn check_mutations<'a>(
    caller: &Caller,
    table: &str,
    mutations: impl Iterator<Item = &'a Mutation>,
) -> Result<()> {
    let family = |mutation: &'a Mutation| match mutation.kind.as_ref()? {
        Kind::SetCell(set) => Some(&set.family_name),
        Kind::AddToCell(add) => Some(&add.family_name),
        Kind::MergeToCell(merge) => Some(&merge.family_name),
        Kind::DeleteFromColumn(delete) => Some(&delete.family_name),
        Kind::DeleteFromFamily(delete) => Some(&delete.family_name),
        Kind::DeleteFromRow(_) => None,
    };
    mutations
        .filter_map(family)
        .try_for_each(|family| caller.require_family(Level::Write, table, family))
}

pub fn deletes_row(mutation: &Mutation) -> bool {
    matches!(mutation.kind, Some(Kind::DeleteFromRow(_)))
}
