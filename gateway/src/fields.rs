//! The required fields and update masks of requests.

use ostraca_model::{Error, Result};

pub fn required<T>(field: &str, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| Error::invalid(format!("{field} is required")))
}

pub fn mask_paths(mask: Option<prost_types::FieldMask>) -> Result<Vec<String>> {
    required("update_mask", mask.map(|mask| mask.paths).filter(|paths| !paths.is_empty()))
}

pub fn top_field(path: &str) -> &str {
    path.split('.').next().unwrap_or_default()
}

pub fn unknown_path(path: &str) -> Error {
    Error::invalid(format!("update_mask: \"{path:.80}\" cannot be updated"))
}
