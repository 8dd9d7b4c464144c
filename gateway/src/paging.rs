//! Pages of a list. A token is the sort key of the last item sent, so a list that changes
//! between calls neither repeats nor skips what stays in it.

use ostraca_model::{Error, Result};

const LARGEST_PAGE: usize = 1000;

/// `items` must ascend by `key`. Returns a page and the next token, which is empty at the end.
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
