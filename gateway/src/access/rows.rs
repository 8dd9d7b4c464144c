//! Keeps reads and writes within a caller's families.

use ostraca_model::Result;
use ostraca_model::access::{Caller, Families, Level};
use ostraca_proto::data::mutation::Mutation as Kind;
use ostraca_proto::data::{Mutation, RowFilter};

/// Has the rows' owner run the filter as if the table had only these families.
pub fn restrict(filter: Option<RowFilter>, families: &Families<'_>) -> Option<RowFilter> {
    let Families::Only(names) = families else { return filter };
    Some(RowFilter {
        visible: names.iter().map(|name| name.to_string()).collect(),
        ..filter.unwrap_or_default()
    })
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
