//! Pages of a list.

use ostraca_model::{Error, Result};

const LARGEST_PAGE: usize = 1000;

/// `items` must ascend by `key`. Returns a page and the next token, which is empty at the end.
/// A token is the key of the last item sent, so a list that changes between calls neither repeats
/// nor skips what stays in it.
pub fn page<T>(
    mut items: Vec<T>,
    key: impl Fn(&T) -> &String,
    size: i32,
    token: &str,
) -> Result<(Vec<T>, String)> {
    let size = match usize::try_from(size) {
        Ok(0) => LARGEST_PAGE,
        Ok(size) => size.min(LARGEST_PAGE),
        Err(_) => return Err(Error::invalid("page_size is negative")),
    };
    items.retain(|item| key(item).as_str() > token);
    let next = if items.len() > size { key(&items[size - 1]).clone() } else { String::new() };
    items.truncate(size);
    Ok((items, next))
}

/// For a list that is not in the order of its names. A token is then a position in it.
pub fn page_by_position<T>(items: Vec<T>, size: i32, token: &str) -> Result<(Vec<T>, String)> {
    let numbered = items.into_iter().enumerate().map(|(at, item)| (format!("{at:08}"), item));
    let (items, next) = page(numbered.collect(), |(at, _)| at, size, token)?;
    Ok((items.into_iter().map(|(_, item)| item).collect(), next))
}
