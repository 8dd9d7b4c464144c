//! Turns row mutations into log records.
//!
//! Mutations arrive checked against the schema that comes with them. Each function applies its
//! change in one step that cannot be cancelled, and returns before the change is durable. The
//! caller answers only once the [`Receipt`] is, even if nothing was written: the answer may
//! reveal a pending write.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry::{Occupied, Vacant};
use std::sync::Arc;

use bytes::Bytes;
use ostraca_model::filter::{Filter, Scope};
use ostraca_model::{
    Cell, Commit, Family, Kind, ModifyRule, Mutation, OwnedCell, Result, RowMutation, RowRange,
    RowSink, Schema, SeqNo, TimeRange, limits,
};

use crate::lane::LaneCursor;
use crate::lookup::Lookup;
use crate::record::RecordBuilder;
use crate::resolver::Resolver;
use crate::view::View;
use crate::{Scan, Shared, Tablet};

/// About what a row, or an entry, adds to a record beyond its key and value.
const FRAMING_BYTES: usize = 24;

/// The log commit that must be durable before an answer goes out, if there is one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[must_use]
pub struct Receipt(pub(crate) Option<Commit>);

impl Receipt {
    pub async fn durable(self, shared: &Shared) -> Result<()> {
        match self.0 {
            Some(commit) => shared.log.wait_until_durable(commit).await,
            None => Ok(()),
        }
    }
}

/// The accumulators that a row mutation has touched, by family, qualifier and timestamp.
type Accumulators<'a> = BTreeMap<(&'a str, &'a [u8], i64), i64>;

impl Tablet {
    /// Applies mutations that do not depend on their rows, as one record.
    pub async fn write_blind(&self, rows: &[&RowMutation<'_>], schema: &Schema) -> Result<Receipt> {
        let now = self.shared.runtime.now_micros();
        let mut record = RecordBuilder::with_capacity(rows.iter().map(|row| size(row)).sum());
        for row in rows {
            encode_row(&mut record, row, schema, now)?;
        }
        let keys: Vec<&[u8]> = rows.iter().map(|row| &row.row[..]).collect();
        let _shared = self.shared.row_locks.shared(&keys).await;
        self.commit(record)
    }

    /// Applies a mutation that has aggregates or an idempotency token.
    pub async fn write_reading(&self, row: &RowMutation<'_>, schema: &Schema) -> Result<Receipt> {
        let _alone = self.shared.row_locks.exclusive(row.row).await;
        self.write_locked(row, schema).await
    }

    /// Applies `branches[0]` if the predicate passes any cell of its row, else `branches[1]`.
    pub async fn check_and_mutate(
        &self,
        predicate: Filter,
        branches: [RowMutation<'_>; 2],
        schema: &Schema,
    ) -> Result<(bool, Receipt)> {
        let (runtime, row) = (&self.shared.runtime, branches[0].row);
        let any_cell = Filter::Chain(vec![predicate, Filter::RowLimit(1)]);
        let rows = RowRange::single(row.clone()).into();
        let mut scan = Scan::new(rows, any_cell, schema, runtime.random())?;

        let _alone = self.shared.row_locks.exclusive(row).await;
        let view = self.latest_view();
        self.read_view(&view, SeqNo::MAX, &mut scan, runtime.now_micros(), &mut Discard).await?;
        let matched = scan.stats().rows_returned > 0;
        Ok((matched, self.write_locked(&branches[usize::from(!matched)], schema).await?))
    }

    /// Returns the new cell of each column that a rule touched, in row order. Whatever the
    /// outcome, wait for [`Self::receipt`].
    pub async fn read_modify_write(
        &self,
        row: &[u8],
        rules: &[ModifyRule],
        schema: &Schema,
    ) -> Result<Vec<OwnedCell>> {
        let _alone = self.shared.row_locks.exclusive(row).await;
        // A tiny append can write a huge cell, so each of those queued on the lock waits in turn.
        self.shared.memtables.wait_for_room().await;
        let now = self.shared.runtime.now_micros();
        let (view, mut cursors) =
            self.view_of(row, rules.iter().map(|rule| &*rule.family), false, schema)?;
        let mut lookup = lookup(&view, &mut cursors, row, now).await?;

        let (mut columns, mut bytes) = (BTreeMap::new(), 0);
        for rule in rules {
            let (_, value) = match columns.entry((&rule.family, &rule.qualifier)) {
                Occupied(cell) => cell.into_mut(),
                Vacant(cell) => {
                    let newest =
                        lookup.find(schema.family(&rule.family)?, &rule.qualifier, None).await?;
                    let (timestamp, value) = newest.unwrap_or_default();
                    bytes += value.len();
                    cell.insert((timestamp.max(schema.granularity.truncate(now)), value))
                }
            };
            bytes -= value.len();
            rule.apply(value)?;
            bytes += value.len();
            limits::check_bytes("the result of the rules", bytes, limits::ROW_MUTATION_BYTES)?;
        }

        let mut record = RecordBuilder::with_capacity(bytes + FRAMING_BYTES);
        record.start_row(row);
        let mut cells = Vec::with_capacity(columns.len());
        for ((family, qualifier), (timestamp, value)) in columns {
            record.add(Kind::Put, Some((schema.family(family)?, qualifier)), timestamp, &value);
            let (family, qualifier) = (family.clone(), qualifier.clone());
            cells.push(OwnedCell {
                family,
                qualifier,
                timestamp,
                value: value.into(),
                label: None,
            });
        }
        self.commit(record).map(|_| cells)
    }

    /// Hides every row of `range` that exists now, at the cost of one record.
    pub async fn drop_range(&self, range: &RowRange) -> Result<Receipt> {
        let mut record = RecordBuilder::with_capacity(0);
        record.drop_range(range);
        // Otherwise an increment that read before the drop would write its sum back after it.
        let _no_readers = self.shared.row_locks.all_shared().await;
        self.commit(record)
    }

    async fn write_locked(&self, row: &RowMutation<'_>, schema: &Schema) -> Result<Receipt> {
        let now = self.shared.runtime.now_micros();
        let mut record = RecordBuilder::with_capacity(size(row));
        if !row.reads_row() {
            encode_row(&mut record, row, schema, now)?;
            return self.commit(record);
        }
        record.start_row(row.row);
        let aggregated = row.mutations.iter().filter_map(|mutation| match mutation {
            Mutation::Aggregate { family, .. } => Some(*family),
            _ => None,
        });
        let (view, mut cursors) =
            self.view_of(row.row, aggregated, row.idempotency.is_some(), schema)?;
        let mut lookup = lookup(&view, &mut cursors, row.row, now).await?;
        if let Some(idempotency) = &row.idempotency {
            if lookup.find(Family::tokens(), &idempotency.token, None).await?.is_some() {
                return Ok(self.receipt());
            }
            record.add(Kind::Put, Some((Family::tokens(), &idempotency.token)), now, &[]);
        }

        let (mut accumulators, mut deletes) = (Accumulators::new(), Vec::new());
        for mutation in &row.mutations {
            let Mutation::Aggregate { family, qualifier, timestamp, input } = mutation else {
                encode(&mut record, mutation, schema, now)?;
                if !matches!(mutation, Mutation::Set { .. }) {
                    accumulators.retain(|cell, _| !deletes_cell(mutation, *cell));
                    deletes.push(mutation);
                }
                continue;
            };
            let (Some(input), family) = (*input, schema.family(family)?) else { continue };
            let cell = (&*family.name, *qualifier, timestamp.resolve(schema.granularity, now));
            let state = match accumulators.get(&cell) {
                Some(state) => Some(*state),
                None if deletes.iter().any(|delete| deletes_cell(delete, cell)) => None,
                None => (lookup.find(family, qualifier, Some(cell.2)).await?)
                    .and_then(|(_, value)| value.try_into().ok())
                    .map(i64::from_be_bytes),
            };
            let combined =
                state.zip(family.settings.aggregator).map(|(s, by)| by.combine(s, input));
            let state = combined.unwrap_or(input);
            record.add(Kind::Put, Some((family, qualifier)), cell.2, &state.to_be_bytes());
            accumulators.insert(cell, state);
        }
        self.commit(record)
    }

    /// The latest view, with cursors over just the lanes that hold these families.
    fn view_of<'a>(
        &self,
        row: &[u8],
        families: impl Iterator<Item = &'a str>,
        tokens: bool,
        schema: &Schema,
    ) -> Result<(Arc<View>, Vec<LaneCursor>)> {
        let named = families.map(|name| schema.family(name));
        let all = named.chain(tokens.then(|| Ok(Family::tokens())));
        let scope = Scope::of_families(all.map(|family| Ok(family?.id)).collect::<Result<_>>()?);
        self.note_read(self.shared.runtime.now_micros());
        let view = self.latest_view();
        let cursors = view.cursors(&scope, &RowRange::single(Bytes::copy_from_slice(row)));
        Ok((view, cursors))
    }
}

async fn lookup<'a>(
    view: &'a View,
    cursors: &'a mut [LaneCursor],
    row: &[u8],
    now: i64,
) -> Result<Lookup<'a>> {
    let resolver = Resolver::new(&view.schema, view.drops(SeqNo::MAX), SeqNo::MAX, Some(now));
    Lookup::open(view.merge(cursors), resolver, row).await
}

fn size(row: &RowMutation) -> usize {
    row.bytes() + FRAMING_BYTES * (1 + row.mutations.len())
}

/// Adds a row whose mutations do not depend on it.
fn encode_row(
    record: &mut RecordBuilder,
    row: &RowMutation,
    schema: &Schema,
    now: i64,
) -> Result<()> {
    record.start_row(row.row);
    row.mutations.iter().try_for_each(|mutation| encode(record, mutation, schema, now))
}

/// Adds a mutation that does not depend on the row.
fn encode(
    record: &mut RecordBuilder,
    mutation: &Mutation,
    schema: &Schema,
    now: i64,
) -> Result<()> {
    match mutation {
        Mutation::Set { family, qualifier, timestamp, value } => {
            let timestamp = timestamp.resolve(schema.granularity, now);
            record.add(Kind::Put, Some((schema.family(family)?, qualifier)), timestamp, value);
        }
        Mutation::DeleteColumn { family, qualifier, range } => {
            let column = Some((schema.family(family)?, *qualifier));
            record.add(Kind::DeleteColumn, column, 0, &TimeRange::encode(*range));
        }
        Mutation::DeleteFamily { family } => {
            record.add(Kind::DeleteFamily, Some((schema.family(family)?, &[])), 0, &[]);
        }
        Mutation::DeleteRow => record.add(Kind::DeleteRow, None, 0, &[]),
        Mutation::Aggregate { .. } => unreachable!("an aggregate reads its row"),
    }
    Ok(())
}

fn deletes_cell(mutation: &Mutation, cell: (&str, &[u8], i64)) -> bool {
    match mutation {
        Mutation::DeleteColumn { family, qualifier, range } => {
            (*family, *qualifier) == (cell.0, cell.1) && range.contains(cell.2)
        }
        Mutation::DeleteFamily { family } => *family == cell.0,
        Mutation::DeleteRow => true,
        Mutation::Set { .. } | Mutation::Aggregate { .. } => false,
    }
}

struct Discard;

impl RowSink for Discard {
    fn cell(&mut self, _: &Cell<'_>) -> Result<()> {
        Ok(())
    }

    fn end_row(&mut self) {}

    fn is_full(&self) -> bool {
        false
    }
}
