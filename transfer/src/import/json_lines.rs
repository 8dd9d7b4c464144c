//! JSON Lines: an object on each line.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::value::RawValue;

use super::{Cells, Import, Lines, check_key};

type Object<'a> = BTreeMap<String, &'a RawValue>;

pub fn read(lines: &mut Lines<impl Read>, import: &Import, cells: &mut Cells<'_>) -> Result<()> {
    while let Some((line, text)) = lines.next()? {
        // Files that were joined can have a mark at the start of each.
        let text = text.trim_start_matches('\u{feff}').trim();
        let mut add = || {
            ensure!(text.starts_with('{'), "it is not a JSON object; each line must hold one");
            let object = serde_json::from_str(text).map_err(|error| {
                let fault = error.to_string().replace(" at line 1 column ", " at column ");
                anyhow!("{fault}; each line must hold one whole JSON object")
            })?;
            cells.records += 1;
            match &import.rows {
                Some((key, family)) => add_row(object, key, family, line, cells),
                None => add_cell(object, line, cells),
            }
        };
        if !text.is_empty() {
            add().with_context(|| format!("line {line}"))?;
        }
    }
    Ok(())
}

/// A string's text, or anything else as it was typed. Null is nothing.
fn text_of(value: &RawValue) -> Result<Option<Cow<'_, str>>> {
    Ok(match value.get() {
        "null" => None,
        string if string.starts_with('"') => Some(serde_json::from_str::<String>(string)?.into()),
        typed => Some(typed.into()),
    })
}

fn add_row(
    mut object: Object<'_>,
    key: &str,
    family: &str,
    line: u64,
    cells: &mut Cells<'_>,
) -> Result<()> {
    let row = text_of(object.remove(key).with_context(|| format!("it has no member {key:?}"))?)?;
    let row = row.unwrap_or_default();
    check_key(row.as_bytes(), key)?;
    for (name, value) in object {
        if let Some(value) = text_of(value)? {
            cells.add([&*row, family, &name, &value].map(str::as_bytes), None, line)?;
        }
    }
    Ok(())
}

fn add_cell(mut object: Object<'_>, line: u64, cells: &mut Cells<'_>) -> Result<()> {
    let timestamp =
        object.remove("timestamp_micros").map(|value| serde_json::from_str(value.get()));
    let timestamp =
        timestamp.transpose().context("timestamp_micros is not a whole number")?.flatten();
    let mut part = |name: &str| {
        let mut member = |name: &str| object.remove(name).map_or(Ok(None), text_of);
        match (member(name)?, member(&format!("{name}_base64"))?) {
            (Some(text), None) => Ok(text.into_owned().into_bytes()),
            (None, Some(encoded)) => {
                BASE64_STANDARD.decode(&*encoded).with_context(|| format!("{name}_base64"))
            }
            _ => bail!(
                "it is not a cell of an export, which has one {name}; give --key and --family"
            ),
        }
    };
    let [row, family, qualifier, value] =
        [part("row_key")?, part("family")?, part("qualifier")?, part("value")?];
    if let Some(other) = object.keys().next() {
        bail!("a cell has no member {other:.80?}; to load rows, give --key and --family");
    }
    cells.add([&row, &family, &qualifier, &value], timestamp, line)
}
