//! One record batch of a load, checked against the table and turned into entries.

use std::sync::Arc;

use arrow_array::builder::BinaryBuilder;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, BinaryArray, RecordBatch};
use arrow_schema::Field;
use ostraca_model::text::escaped_start;
use ostraca_model::{
    Entry, Error, Family, FamilyId, Key, Kind, Result, Schema, SeqNo, Timestamp, limits,
};

use crate::columns::{as_bytes, as_integers, is_binary};
use crate::part::Permit;
use crate::request::{Put, Type};

/// Where a command names no key column, a batch with this field and no `value` holds rows.
pub const KEY_FIELD: &str = "row_key";
/// An optional field of the cells shape: the line of its source that a cell came from.
pub const LINE_FIELD: &str = "line";
const CELL_FIELDS: [&str; 6] =
    ["row_key", "family", "qualifier", "timestamp_micros", "value", LINE_FIELD];

pub struct Chunk {
    rows: BinaryArray,
    /// As stored, each with its family.
    columns: BinaryArray,
    families: Vec<FamilyId>,
    /// For each column, or one for all.
    values: Vec<BinaryArray>,
    cells: Vec<Cell>,
}

#[derive(Clone, Copy)]
struct Cell {
    record: u32,
    column: u32,
    timestamp: i64,
}

/// What a load's batches are checked against.
pub struct Mapping<'a> {
    pub put: &'a Put,
    pub schema: &'a Schema,
    pub timestamp: i64,
    pub permit: &'a Permit,
}

impl Chunk {
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    #[inline]
    pub fn row(&self, at: usize) -> &[u8] {
        self.rows.value(self.cells[at].record as usize)
    }

    #[inline]
    pub fn entry(&self, at: usize) -> (Entry<'_>, FamilyId) {
        let Cell { record, column, timestamp } = self.cells[at];
        let (record, column) = (record as usize, column as usize);
        let key = Key {
            row: self.rows.value(record),
            column: self.columns.value(column),
            kind: Kind::Put,
            timestamp,
            seq: SeqNo::MIN,
        };
        let value = self.values[column.min(self.values.len() - 1)].value(record);
        (Entry { key, value }, self.families[column])
    }

    pub fn size_bytes(&self) -> usize {
        let size = |array: &BinaryArray| {
            let offsets = array.value_offsets();
            (offsets[array.len()] - offsets[0]) as usize + size_of_val(offsets)
        };
        self.values.iter().chain([&self.rows, &self.columns]).map(size).sum::<usize>()
            + size_of_val(&self.cells[..])
            + size_of_val(&self.families[..])
    }
}

impl Mapping<'_> {
    /// `source` and `records_before` say where a bad record is.
    pub fn chunk(&self, batch: &RecordBatch, source: &str, records_before: u64) -> Result<Chunk> {
        let is_of_rows =
            batch.column_by_name("value").is_none() && batch.column_by_name(KEY_FIELD).is_some();
        let key = self.put.key.as_deref().or(is_of_rows.then_some(KEY_FIELD));
        let lines = batch.column_by_name(LINE_FIELD).filter(|_| key.is_none());
        let lines = lines.and_then(|lines| lines.as_primitive_opt::<Int64Type>());
        let locate = |record: usize, error: Error| {
            let place = match lines {
                Some(lines) => format!("line {}", lines.value(record)),
                None => format!("record {}", records_before + record as u64 + 1),
            };
            let joint = if source.is_empty() { "" } else { ": " };
            Error::new(error.kind().clone(), format!("{source:.1000}{joint}{place}: {error}"))
        };
        let chunk = key.map_or_else(|| self.of_cells(batch), |key| self.of_rows(batch, key));
        let chunk = chunk.map_err(|(record, error)| match record {
            Some(record) => locate(record, error),
            None if source.is_empty() => error,
            None => Error::new(error.kind().clone(), format!("{source:.1000}: {error}")),
        })?;
        (0..batch.num_rows())
            .try_for_each(|at| check_key(&chunk.rows, at).map_err(|error| locate(at, error)))?;
        Ok(chunk)
    }

    fn of_cells(&self, batch: &RecordBatch) -> Result<Chunk, Fault> {
        let fields = batch.schema_ref().fields();
        if let Some(other) =
            fields.iter().find(|field| !CELL_FIELDS.contains(&field.name().as_str()))
        {
            return Err(whole(Error::invalid(format!(
                "cells have no field \"{:.80}\"; to load rows, name the key column",
                other.name()
            ))));
        }
        let bytes = |name| field(batch, name).and_then(as_bytes).map_err(whole);
        let [rows, families, qualifiers, values] =
            [bytes("row_key")?, bytes("family")?, bytes("qualifier")?, bytes("value")?];
        let timestamps =
            batch.column_by_name("timestamp_micros").map(as_integers).transpose().map_err(whole)?;
        let (mut columns, mut ids, mut cells) = (BinaryBuilder::new(), Vec::new(), Vec::new());
        // Text and numbers that are meant for an aggregate family have to be stored in another
        // form.
        let has_aggregates =
            self.schema.families().iter().any(|family| family.settings.aggregator.is_some());
        let mut recoded =
            (has_aggregates && !is_binary(batch["value"].data_type())).then(BinaryBuilder::new);
        let (mut known, mut column) = (None::<&Family>, Vec::new());
        for record in 0..batch.num_rows() {
            let mut add = || {
                if families.is_null(record) || qualifiers.is_null(record) || values.is_null(record)
                {
                    return Err(Error::invalid("a cell's family, qualifier or value is null"));
                }
                let (name, qualifier) = (families.value(record), qualifiers.value(record));
                let family = match known.filter(|family| family.name.as_bytes() == name) {
                    Some(family) => family,
                    None => *known.insert(self.family(&String::from_utf8_lossy(name))?),
                };
                limits::check_bytes("the qualifier", qualifier.len(), limits::QUALIFIER_BYTES)?;
                match (&mut recoded, values.value(record)) {
                    (Some(recoded), text) if family.settings.aggregator.is_some() => {
                        recoded.append_value(parse_integer(family, text)?.to_be_bytes());
                    }
                    (recoded, value) => {
                        check_value(family, value)?;
                        recoded.iter_mut().for_each(|recoded| recoded.append_value(value));
                    }
                }
                let given = timestamps.as_ref().filter(|timestamps| timestamps.is_valid(record));
                let timestamp = given.map_or(self.timestamp, |timestamps| timestamps.value(record));
                Timestamp::Exact(timestamp).check("timestamp_micros", self.schema.granularity)?;
                column.clear();
                family.prefix(&mut column);
                column.extend_from_slice(qualifier);
                columns.append_value(&column);
                ids.push(family.id);
                cells.push(Cell { record: record as u32, column: record as u32, timestamp });
                Ok(())
            };
            add().map_err(|error| (Some(record), error))?;
        }
        Ok(Chunk {
            rows,
            columns: columns.finish(),
            families: ids,
            values: vec![recoded.map_or(values, |mut recoded| recoded.finish())],
            cells,
        })
    }

    fn of_rows(&self, batch: &RecordBatch, key: &str) -> Result<Chunk, Fault> {
        let rows = field(batch, key).and_then(as_bytes).map_err(whole)?;
        for listed in &self.put.columns {
            field(batch, listed.name.as_deref().unwrap_or_default()).map_err(whole)?;
        }
        let fields = batch.schema_ref().fields().iter().zip(batch.columns());
        let others = fields.filter(|(field, _)| field.name() != key);
        let column = |(field, array): (&Arc<Field>, _)| {
            self.column(field.name(), array)
                .map_err(|error| error.within(format!("column {:.80}", field.name())))
        };
        let mut columns: Vec<_> = others.map(column).collect::<Result<_>>().map_err(whole)?;
        columns.sort_by(|a, b| a.0.cmp(&b.0));
        if columns.is_empty() || columns.len() + 1 < batch.num_columns() {
            return Err(whole(Error::invalid("records need one key column, and others beside it")));
        }
        if let Some([(column, family, ..), _]) = columns.array_windows().find(|[a, b]| a.0 == b.0) {
            let qualifier = column[self.schema.family_of(column).1..].escape_ascii();
            return Err(whole(Error::invalid(format!(
                "two columns go to {}:{qualifier}",
                family.name
            ))));
        }
        let mut cells = Vec::with_capacity(batch.num_rows());
        for record in 0..batch.num_rows() {
            for (column, (_, family, values)) in columns.iter().enumerate() {
                if values.is_valid(record) {
                    check_value(family, values.value(record))
                        .map_err(|error| (Some(record), error))?;
                    cells.push(Cell {
                        record: record as u32,
                        column: column as u32,
                        timestamp: self.timestamp,
                    });
                }
            }
        }
        Ok(Chunk {
            rows,
            columns: BinaryArray::from_iter_values(columns.iter().map(|column| &column.0)),
            families: columns.iter().map(|column| column.1.id).collect(),
            values: columns.into_iter().map(|column| column.2).collect(),
            cells,
        })
    }

    /// The stored column that a field goes to, its family, and the field's values.
    fn column(&self, name: &str, array: &ArrayRef) -> Result<(Vec<u8>, &Family, BinaryArray)> {
        let listed = self.put.columns.iter().find(|column| column.name.as_deref() == Some(name));
        let (family, qualifier) = match (listed, &self.put.family) {
            (Some(listed), _) => {
                (&*listed.family, listed.qualifier.as_ref().map_or(name.as_bytes(), |own| &own.0))
            }
            (None, Some(family)) => (&**family, name.as_bytes()),
            (None, None) => {
                let unplaced =
                    || Error::invalid("give a family, or name the column FAMILY:QUALIFIER");
                let (family, qualifier) = name.split_once(':').ok_or_else(unplaced)?;
                (family, qualifier.as_bytes())
            }
        };
        limits::check_bytes("the qualifier", qualifier.len(), limits::QUALIFIER_BYTES)?;
        let family = self.family(family)?;
        let is_counter = listed.is_some_and(|listed| listed.kind == Type::Counter)
            || (family.settings.aggregator.is_some() && !is_binary(array.data_type()));
        let values = match is_counter {
            true => as_integers(array)?.iter().map(|number| number.map(i64::to_be_bytes)).collect(),
            false => as_bytes(array)?,
        };
        Ok((family.column(qualifier), family, values))
    }

    fn family(&self, name: &str) -> Result<&Family> {
        (self.permit)(name).and_then(|()| self.schema.family(name))
    }
}

/// An error, and the record that it is about if it is about one.
type Fault = (Option<usize>, Error);

fn whole(error: Error) -> Fault {
    (None, error)
}

fn field<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef> {
    batch.column_by_name(name).ok_or_else(|| {
        let names: Vec<_> =
            batch.schema_ref().fields().iter().map(|field| &**field.name()).collect();
        Error::invalid(format!(
            "there is no column \"{name:.80}\" among: {:.400}",
            names.join(", ")
        ))
    })
}

fn check_key(rows: &BinaryArray, record: usize) -> Result<()> {
    match rows.is_null(record) || rows.value(record).is_empty() {
        true => Err(Error::invalid("the key is empty")),
        false => limits::check_bytes("the key", rows.value(record).len(), limits::ROW_KEY_BYTES),
    }
}

fn check_value(family: &Family, value: &[u8]) -> Result<()> {
    if family.settings.aggregator.is_some() && value.len() != size_of::<i64>() {
        let message = format!("aggregate family {} holds only 8-byte integers", family.name);
        return Err(Error::invalid(message));
    }
    limits::check_bytes("the value", value.len(), limits::VALUE_BYTES)
}

fn parse_integer(family: &Family, text: &[u8]) -> Result<i64> {
    str::from_utf8(text).ok().and_then(|text| text.trim().parse().ok()).ok_or_else(|| {
        let shown = escaped_start(text, 40);
        Error::invalid(format!(
            "aggregate family {} holds only integers, not \"{shown}\"",
            family.name
        ))
    })
}
