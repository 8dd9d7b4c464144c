//! Lists of things: a table for people, or JSON Lines for scripts.

use std::io::{self, Write};

use serde_json::{Map, Value};

use crate::output::{escaped, size_text, time_text};

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Table,
    /// A JSON object for each line
    Jsonl,
}

#[derive(Clone, Copy, Default, clap::Args)]
pub struct Listing {
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

/// As a person reads it, and as a script does.
pub struct Field(String, Value);

impl Field {
    pub fn size(bytes: u64) -> Self {
        Self(size_text(bytes), bytes.into())
    }

    pub fn time(micros: Option<i64>) -> Self {
        Self(micros.map_or("never".to_owned(), time_text), micros.into())
    }

    pub fn list(items: Vec<String>) -> Self {
        Self(escaped(items.join(" ").as_bytes()), items.into())
    }

    pub fn key(bytes: &[u8]) -> Self {
        Self(escaped(bytes), escaped(bytes).into())
    }
}

impl<T: ToString + Into<Value>> From<T> for Field {
    fn from(value: T) -> Self {
        Self(escaped(value.to_string().as_bytes()), value.into())
    }
}

impl Listing {
    pub fn is_for_people(self) -> bool {
        matches!(self.format, Format::Table)
    }

    pub fn print<const N: usize>(
        self,
        names: [&str; N],
        rows: impl IntoIterator<Item = [Field; N]>,
    ) -> io::Result<()> {
        let mut out = io::stdout().lock();
        if self.is_for_people() {
            let header = names.map(|name| name.replace('_', " ").to_uppercase());
            return writeln!(
                out,
                "{}",
                table(Some(header), rows.into_iter().map(|row| row.map(|field| field.0)))
            );
        }
        rows.into_iter().try_for_each(|row| {
            let object: Map<_, _> =
                names.iter().zip(row).map(|(name, field)| (name.to_string(), field.1)).collect();
            writeln!(out, "{}", Value::from(object))
        })
    }
}

pub fn table<const N: usize>(
    header: Option<[String; N]>,
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).add_rows(header.into_iter().chain(rows));
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    table.trim_fmt()
}
