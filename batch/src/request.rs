//! The JSON of Flight's commands, tickets and actions. `docs/batch.md` describes it.

use std::ops::Bound::{Included, Unbounded};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use ostraca_model::filter::Filter;
use ostraca_model::{Error, Incarnation, Result, RowRange, RowSet, TimeRange};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use ostraca_manifest::Totals;

pub fn to_json(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).expect("plain data always serialises").into()
}

pub fn from_json<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|error| Error::invalid(format!("bad JSON: {error}")))
}

/// Bytes, as a string or as `{"base64": ...}`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Spelling", into = "Spelling")]
pub struct Binary(pub Bytes);

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = r#"expected a string or {"base64": ...}"#)]
enum Spelling {
    Text(String),
    Encoded { base64: String },
}

impl From<Binary> for Spelling {
    fn from(Binary(bytes): Binary) -> Self {
        let encoded = |_| Self::Encoded { base64: BASE64_STANDARD.encode(&bytes) };
        str::from_utf8(&bytes).map_or_else(encoded, |text| Self::Text(text.to_owned()))
    }
}

impl TryFrom<Spelling> for Binary {
    type Error = base64::DecodeError;

    fn try_from(spelling: Spelling) -> Result<Self, Self::Error> {
        Ok(Self(match spelling {
            Spelling::Text(text) => text.into(),
            Spelling::Encoded { base64 } => BASE64_STANDARD.decode(base64)?.into(),
        }))
    }
}

/// A command to plan a scan, and also the ticket for one of its splits.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scan {
    pub table: String,
    pub ranges: Option<Vec<Range>>,
    pub columns: Vec<Column>,
    pub start_micros: Option<i64>,
    pub end_micros: Option<i64>,
    pub versions: Option<std::num::NonZeroU32>,
    pub shape: Shape,
    pub key: Option<Key>,
    pub splits: Option<std::num::NonZeroU32>,
    pub keep_seconds: Option<std::num::NonZeroU32>,
    /// The only families that its reader may see, as the server has found.
    #[serde(skip)]
    pub visible: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Range {
    pub start: Binary,
    pub end: Option<Binary>,
    pub prefix: Binary,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Column {
    pub family: String,
    pub qualifier: Option<Binary>,
    pub name: Option<String>,
    #[serde(default, rename = "type")]
    pub kind: Type,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Key {
    pub name: Option<String>,
    #[serde(rename = "type")]
    pub kind: Type,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    #[default]
    Cells,
    Rows,
}

/// All but `Binary` and `Counter` are parsed from a cell's text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    #[default]
    Binary,
    String,
    Int8,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    Boolean,
    Date,
    Timestamp,
    /// Eight big-endian bytes, as increments and aggregate families keep them.
    Counter,
}

impl From<RowRange> for Range {
    fn from(RowRange { start, end }: RowRange) -> Self {
        Self { start: Binary(start), end: end.map(Binary), prefix: Binary::default() }
    }
}

impl Scan {
    pub(crate) fn rows(&self) -> Result<RowSet> {
        let Some(ranges) = &self.ranges else { return Ok(RowRange::default().into()) };
        let range = |Range { start, end, prefix }: &Range| {
            if end.as_ref().is_some_and(|end| end < start) {
                return Err(Error::invalid("a range starts after it ends"));
            }
            let between = RowRange { start: start.0.clone(), end: end.clone().map(|end| end.0) };
            Ok(between.intersect(&RowRange::prefix(prefix.0.clone())))
        };
        ranges.iter().map(range).collect::<Result<_>>().map(RowSet::union)
    }

    pub(crate) fn filter(&self) -> Filter {
        let columns = self.columns.iter().map(|column| {
            (column.family.clone(), column.qualifier.clone().map(|qualifier| qualifier.0))
        });
        let column = |(family, qualifier): (String, Option<Bytes>)| {
            let bound = qualifier.map_or(Unbounded, Included);
            Filter::ColumnRange { family, qualifiers: (bound.clone(), bound) }
        };
        let columns: Vec<_> = distinct_columns(columns.collect()).into_iter().map(column).collect();
        let times = TimeRange { start: self.start_micros.unwrap_or(0), end: self.end_micros };
        let versions =
            if self.shape == Shape::Rows { Some(1) } else { self.versions.map(u32::from) };
        let steps = [
            (!columns.is_empty()).then_some(Filter::Interleave(columns)),
            (times != TimeRange::default()).then_some(Filter::Timestamps(times)),
            versions.map(Filter::ColumnLimit),
        ];
        let steps: Vec<_> = steps.into_iter().flatten().collect();
        let filter = if steps.is_empty() { Filter::PassAll } else { Filter::Chain(steps) };
        self.visible.clone().into_iter().fold(filter, Filter::seeing_only)
    }
}

/// Leaves out a column that is given twice, or whose whole family is given.
pub fn distinct_columns(mut columns: Vec<(String, Option<Bytes>)>) -> Vec<(String, Option<Bytes>)> {
    columns.sort();
    columns.dedup_by(|later, kept| later.0 == kept.0 && (kept.1.is_none() || later.1 == kept.1));
    columns
}

/// Which snapshot a plan reads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Planned {
    pub table: String,
    /// Whether the snapshot was made for this plan.
    pub pinned: bool,
}

/// The command of a `DoPut`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Put {
    pub table: String,
    pub load: Incarnation,
    /// Without it, records that have a `value` are cells, and others have their key in `row_key`.
    pub key: Option<String>,
    pub family: Option<String>,
    #[serde(default)]
    pub columns: Vec<Column>,
    pub timestamp_micros: Option<i64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Written {
    pub part: u64,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Begun {
    pub load: Incarnation,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Action {
    Renew {
        table: String,
    },
    Release {
        table: String,
    },
    BeginLoad {
        table: String,
    },
    CommitLoad {
        table: String,
        load: Incarnation,
        parts: Vec<u64>,
        #[serde(default)]
        replace: bool,
    },
    AbortLoad {
        table: String,
        load: Incarnation,
    },
}

impl Action {
    pub const DESCRIPTIONS: [(&str, &str); 5] = [
        ("renew", "Keeps a scan's snapshot for longer"),
        ("release", "Deletes a scan's snapshot"),
        ("begin_load", "Starts a bulk load"),
        ("commit_load", "Publishes parts of a bulk load, all at once"),
        ("abort_load", "Gives up a bulk load"),
    ];

    pub fn encode(&self) -> ostraca_proto::flight::Action {
        let tagged: std::collections::BTreeMap<String, serde_json::Value> =
            from_json(&to_json(self)).expect("each variant is an object under its name");
        let (name, body) = tagged.into_iter().next().expect("it has a name");
        ostraca_proto::flight::Action { name, body: to_json(&body) }
    }

    pub fn decode(action: &ostraca_proto::flight::Action) -> Result<Self> {
        let body: serde_json::Value = from_json(&action.body)?;
        from_json(&to_json(&serde_json::json!({ &action.name: body })))
    }
}
