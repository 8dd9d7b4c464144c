//! Compare-and-swap on a file, among processes that may stop at any point.
//!
//! A lock would let one frozen process block all others. Instead a writer stages its content
//! under a name of its own, removes every rival's staged file, checks the current content, and
//! renames. Of two writers, the later to stage either removes the other's file, so that its
//! rename fails, or sees its result.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use super::unless_absent;

/// Returns whether `path` was replaced. The caller syncs its folder.
pub fn swap(path: &Path, expected: &[u8], content: &[u8], nonce: u64) -> io::Result<bool> {
    let is_expected =
        || io::Result::Ok(unless_absent(fs::read(path))?.as_deref() == Some(expected));
    // A writer that is out of date must not disturb one that is not.
    if !is_expected()? {
        return Ok(false);
    }
    let staging = path.with_added_extension("staging");
    let staged = staging.join(format!("{nonce:016x}"));
    fs::create_dir_all(&staging)?;
    let replace = || {
        let mut file = File::create_new(&staged)?;
        file.write_all(content)?;
        file.sync_all()?;
        for entry in fs::read_dir(&staging)? {
            let rival = entry?.path();
            if rival != staged {
                unless_absent(fs::remove_file(rival))?;
            }
        }
        Ok(is_expected()? && unless_absent(fs::rename(&staged, path))?.is_some())
    };
    let replaced = replace();
    if !matches!(replaced, Ok(true)) {
        unless_absent(fs::remove_file(&staged))?;
    }
    replaced
}
