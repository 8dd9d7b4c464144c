//! Cells as Arrow records: one for each cell, or one for each row.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::builder::{ArrayBuilder, BinaryBuilder, Int64Builder, StringBuilder};
use arrow_array::{Array, ArrayRef, BinaryArray, Int64Array, RecordBatch};
use arrow_cast::cast;
use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};
use bytes::Bytes;
use ostraca_model::text::{escaped, escaped_start};
use ostraca_model::{Cell, Error, ErrorKind, Result, RowSink, limits};

use crate::invalid;
use crate::request::{Column, Key, Scan, Shape, Type};

/// A batch ends with the row that takes it past this.
pub const BATCH_BYTES: usize = 1 << 20;
const OFFSET_BYTES: usize = 4;

pub fn cell_schema() -> SchemaRef {
    let fields = [
        ("row_key", DataType::Binary),
        ("family", DataType::Utf8),
        ("qualifier", DataType::Binary),
        ("timestamp_micros", DataType::Int64),
        ("value", DataType::Binary),
    ];
    Arc::new(Schema::new(Vec::from(fields.map(|(name, kind)| Field::new(name, kind, false)))))
}

impl Scan {
    pub fn schema(&self) -> Result<SchemaRef> {
        if self.shape == Shape::Cells {
            let is_shaped = |column: &Column| column.name.is_some() || column.kind != Type::Binary;
            return match self.key.is_some() || self.columns.iter().any(is_shaped) {
                true => Err(Error::invalid("names and types need the rows shape")),
                false => Ok(cell_schema()),
            };
        }
        if self.columns.is_empty() || self.versions.is_some_and(|versions| versions.get() > 1) {
            return Err(Error::invalid(
                "the rows shape needs columns, and has one version of each",
            ));
        }
        let Key { name, kind } = self.key.clone().unwrap_or_default();
        let mut fields = vec![Field::new(name.unwrap_or("row_key".into()), kind.arrow(), false)];
        for Column { family, qualifier, name, kind } in &self.columns {
            let unqualified =
                || Error::invalid(format!("the rows shape needs a qualifier in {family:.80}"));
            let qualifier = escaped(&qualifier.as_ref().ok_or_else(unqualified)?.0);
            let name = name.clone().unwrap_or_else(|| format!("{family}:{qualifier}"));
            fields.push(Field::new(name, kind.arrow(), true));
        }
        let mut names = BTreeSet::new();
        match fields.iter().find(|field| !names.insert(field.name())) {
            Some(twin) => {
                Err(Error::invalid(format!("two columns are named \"{:.80}\"", twin.name())))
            }
            None => Ok(Arc::new(Schema::new(fields))),
        }
    }
}

impl Type {
    fn arrow(self) -> DataType {
        match self {
            Self::Binary => DataType::Binary,
            Self::String => DataType::Utf8,
            Self::Int8 => DataType::Int8,
            Self::Int16 => DataType::Int16,
            Self::Int32 => DataType::Int32,
            Self::Int64 | Self::Counter => DataType::Int64,
            Self::Float32 => DataType::Float32,
            Self::Float64 => DataType::Float64,
            Self::Boolean => DataType::Boolean,
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        }
    }

    /// What does not parse becomes null.
    fn parse(self, cells: &BinaryArray) -> Result<ArrayRef> {
        let counter = |bytes: Option<&[u8]>| bytes?.try_into().ok().map(i64::from_be_bytes);
        match self {
            Self::Binary => Ok(Arc::new(cells.clone())),
            Self::Counter => Ok(Arc::new(cells.iter().map(counter).collect::<Int64Array>())),
            _ => cast(cells, &DataType::Utf8)
                .and_then(|text| cast(&text, &self.arrow()))
                .map_err(invalid),
        }
    }
}

pub struct Records {
    schema: SchemaRef,
    keys: BinaryBuilder,
    rest: Rest,
    bytes: usize,
    bytes_before_row: usize,
}

enum Rest {
    Cells(Box<Cells>),
    Rows(Rows),
}

#[derive(Default)]
struct Cells {
    families: StringBuilder,
    qualifiers: BinaryBuilder,
    timestamps: Int64Builder,
    values: BinaryBuilder,
}

struct Rows {
    /// Of the key, and then of each column.
    types: Vec<Type>,
    columns: Vec<BinaryBuilder>,
    /// Each column's family, qualifier and position, sorted.
    sources: Vec<(String, Bytes, usize)>,
}

/// With room for the last row, so that a batch is seldom copied as it grows.
fn roomy(bytes: usize) -> BinaryBuilder {
    BinaryBuilder::with_capacity(1024, bytes + bytes / 8)
}

impl Records {
    pub fn new(scan: &Scan) -> Result<Self> {
        let (schema, columns) = (scan.schema()?, scan.columns.iter());
        let rest = match scan.shape {
            Shape::Cells => Rest::Cells(Box::default()),
            Shape::Rows => {
                let source = |(at, column): (usize, &Column)| {
                    (column.family.clone(), column.qualifier.clone().unwrap_or_default().0, at)
                };
                let mut sources: Vec<_> = columns.clone().enumerate().map(source).collect();
                sources.sort();
                let key = scan.key.clone().unwrap_or_default().kind;
                let types =
                    [key].into_iter().chain(columns.clone().map(|column| column.kind)).collect();
                Rest::Rows(Rows { types, columns: columns.map(|_| roomy(0)).collect(), sources })
            }
        };
        Ok(Self { schema, keys: roomy(0), rest, bytes: 0, bytes_before_row: 0 })
    }

    pub fn take(&mut self) -> Result<Option<RecordBatch>> {
        if self.keys.is_empty() {
            return Ok(None);
        }
        (self.bytes, self.bytes_before_row) = (0, 0);
        let take = |builder: &mut BinaryBuilder| {
            let next = roomy(builder.values_slice().len().min(BATCH_BYTES));
            std::mem::replace(builder, next).finish()
        };
        let keys = take(&mut self.keys);
        let columns: Vec<ArrayRef> = match &mut self.rest {
            Rest::Cells(cells) => vec![
                Arc::new(keys),
                Arc::new(cells.families.finish()),
                Arc::new(take(&mut cells.qualifiers)),
                Arc::new(cells.timestamps.finish()),
                Arc::new(take(&mut cells.values)),
            ],
            Rest::Rows(Rows { types, columns, .. }) => {
                let stored = [keys.clone()].into_iter().chain(columns.iter_mut().map(take));
                let fields = stored.zip(types).zip(self.schema.fields());
                let parse = |((cells, kind), field): ((_, &mut Type), &Arc<Field>)| {
                    parse_all(&cells, *kind, field.name(), &keys)
                };
                fields.map(parse).collect::<Result<_>>()?
            }
        };
        RecordBatch::try_new(self.schema.clone(), columns).map(Some).map_err(invalid)
    }
}

fn parse_all(cells: &BinaryArray, kind: Type, name: &str, keys: &BinaryArray) -> Result<ArrayRef> {
    let parsed = kind.parse(cells)?;
    if parsed.null_count() == cells.null_count() {
        return Ok(parsed);
    }
    let at = (0..cells.len()).find(|&at| cells.is_valid(at) && parsed.is_null(at));
    let at = at.expect("parsing only adds nulls");
    let shown = |bytes: &[u8]| escaped_start(bytes, 100);
    Err(Error::invalid(format!(
        "column {name:.80} of row \"{}\" holds \"{}\", which is no {}",
        shown(keys.value(at)),
        shown(cells.value(at)),
        format!("{kind:?}").to_lowercase()
    )))
}

impl RowSink for Records {
    fn cell(&mut self, cell: &Cell<'_>) -> Result<()> {
        let is_first = self.bytes == self.bytes_before_row;
        match &mut self.rest {
            Rest::Cells(cells) => {
                self.keys.append_value(cell.row);
                cells.families.append_value(cell.family);
                cells.qualifiers.append_value(cell.qualifier);
                cells.timestamps.append_value(cell.timestamp);
                cells.values.append_value(cell.value);
                self.bytes += cell.row.len() + cell.family.len() + cell.qualifier.len();
                self.bytes += cell.value.len() + 6 * OFFSET_BYTES;
            }
            Rest::Rows(Rows { columns, sources, .. }) => {
                if is_first {
                    self.keys.append_value(cell.row);
                    self.bytes += cell.row.len() + (1 + columns.len()) * OFFSET_BYTES;
                }
                let order = |(family, qualifier, _): &(String, Bytes, usize)| {
                    (&family[..], &qualifier[..]).cmp(&(cell.family, cell.qualifier))
                };
                let first = sources.partition_point(|source| order(source).is_lt());
                for (_, _, at) in sources[first..].iter().take_while(|source| order(source).is_eq())
                {
                    if self.bytes - self.bytes_before_row <= limits::ROW_READ_BYTES {
                        columns[*at].append_value(cell.value);
                        self.bytes += cell.value.len();
                    }
                }
            }
        }
        if self.bytes - self.bytes_before_row > limits::ROW_READ_BYTES {
            let message = format!(
                "row \"{:.200}\" is over 256 MiB; choose fewer columns or versions",
                escaped(cell.row)
            );
            return Err(Error::new(
                ErrorKind::RowTooLarge(Bytes::copy_from_slice(cell.row)),
                message,
            ));
        }
        Ok(())
    }

    fn end_row(&mut self) {
        self.bytes_before_row = self.bytes;
        if let Rest::Rows(Rows { columns, .. }) = &mut self.rest {
            let absent = columns.iter_mut().filter(|column| column.len() < self.keys.len());
            absent.for_each(BinaryBuilder::append_null);
        }
    }

    fn is_full(&self) -> bool {
        self.bytes >= BATCH_BYTES
    }
}
