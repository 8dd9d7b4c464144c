//! Makes a new file: staged, synced, then linked into place, which fails if the name is taken.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::{direct, unless_absent};
use crate::backend::Caching;

/// Returns whether the name was free. The caller syncs its folder.
pub fn create(path: &Path, content: &[u8], caching: Caching) -> io::Result<bool> {
    let (staged, file) = stage(path)?;
    let write = || {
        match caching {
            Caching::Keep => file.write_all_at(content, 0).and_then(|()| file.sync_data())?,
            Caching::Bypass => direct::Writer::new(file, &staged).write_and_sync(content, 0)?,
        }
        fs::hard_link(&staged, path)
    };
    let linked = write();
    unless_absent(fs::remove_file(&staged))?;
    match linked {
        Ok(()) => remove_staged(path).map(|()| true),
        // The winner may also have removed this writer's staged file.
        Err(_) if path.try_exists()? => Ok(false),
        Err(error) => Err(error),
    }
}

/// Removes the files in which a killed writer, and its hedge, staged the object.
pub fn remove_staged(path: &Path) -> io::Result<()> {
    (1..=2)
        .try_for_each(|number| unless_absent(fs::remove_file(staged_path(path, number))).map(drop))
}

/// Listings leave out names of this form.
fn staged_path(path: &Path, number: u32) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(format!("#{number}"));
    path.into()
}

fn stage(path: &Path) -> io::Result<(PathBuf, File)> {
    let mut number = 1;
    loop {
        let staged = staged_path(path, number);
        match File::create_new(&staged) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            file => return Ok((staged, file?)),
        }
    }
}
