//! Finds the files to import, and opens them.

use std::fs::File;
use std::io::{BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use ostraca_runtime::Runtime;
use ostraca_store::{OpenOptions, Store};
use tokio::runtime::Handle;

use crate::Format;
use crate::export::{Listing, MANIFEST_NAME, SUCCESS_NAME};

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Zstd,
    Bzip2,
}

pub struct Input {
    /// As messages give it.
    pub name: String,
    pub bytes: u64,
    pub format: Format,
    compression: Option<Compression>,
    /// Its export, and its name there. Otherwise `name` is a path.
    object: Option<(Store, String)>,
}

pub async fn find(
    paths: &[String],
    format: Option<Format>,
    buckets: OpenOptions,
    runtime: &Runtime,
) -> Result<Vec<Input>> {
    let mut inputs = Vec::new();
    for path in paths {
        let file_name = path.rsplit('/').next().unwrap_or_default();
        if path.contains("://") || Path::new(path).is_dir() {
            inputs.extend(exported(Store::open(path, buckets, runtime)?).await?);
        } else if ![MANIFEST_NAME, SUCCESS_NAME].contains(&file_name) || paths.len() == 1 {
            let bytes =
                std::fs::metadata(path).with_context(|| format!("cannot read {path}"))?.len();
            inputs.push(Input::new(path.clone(), bytes, format)?);
        }
    }
    Ok(inputs)
}

async fn exported(store: Store) -> Result<Vec<Input>> {
    let folder = store.location();
    let Some(manifest) = store.read(MANIFEST_NAME).await? else {
        bail!(
            "{folder} has no {MANIFEST_NAME}, so it is not a finished export; name the files in \
             it instead"
        );
    };
    ensure!(
        store.read(SUCCESS_NAME).await?.is_some(),
        "the export in {folder} is unfinished: it has no {SUCCESS_NAME}"
    );
    let listing: Listing = serde_json::from_slice(&manifest.content)
        .with_context(|| format!("{folder}/{MANIFEST_NAME}"))?;
    let input = |file: crate::export::Listed| {
        ensure!(
            !file.name.contains('/'),
            "{folder}/{MANIFEST_NAME} names a file outside its folder"
        );
        let input = Input::new(format!("{folder}/{}", file.name), file.bytes, None)?;
        Ok(Input { object: Some((store.clone(), file.name)), ..input })
    };
    listing.files.into_iter().map(input).collect()
}

impl Input {
    fn new(name: String, bytes: u64, format: Option<Format>) -> Result<Self> {
        let lower = name.to_ascii_lowercase();
        let (rest, last) = lower.rsplit_once('.').unwrap_or_default();
        let compression = match last {
            "gz" | "gzip" => Some(Compression::Gzip),
            "zst" | "zstd" => Some(Compression::Zstd),
            "bz2" => Some(Compression::Bzip2),
            _ => None,
        };
        let extension =
            if compression.is_some() { rest.rsplit('.').next().unwrap_or_default() } else { last };
        let unknown = || format!("the name of {name} does not tell its format; give --format");
        let format = format.map_or_else(|| extension.parse().with_context(unknown), Ok)?;
        Ok(Self { name, bytes, format, compression, object: None })
    }

    /// The file itself, if its bytes can be read where they lie.
    pub fn plain_file(&self) -> Result<Option<File>> {
        let is_plain =
            self.object.is_none() && self.compression.is_none() && Path::new(&self.name).is_file();
        Ok(is_plain.then(|| File::open(&self.name)).transpose()?)
    }

    /// Its bytes, decompressed. Call it on a blocking thread.
    pub fn open(&self, progress: &ProgressBar) -> Result<Box<dyn Read>> {
        let stored: Box<dyn Read> = match &self.object {
            None => Box::new(File::open(&self.name)?),
            Some((store, name)) => {
                let content = Handle::current().block_on(store.read_existing(name))?;
                ensure!(
                    content.len() as u64 == self.bytes,
                    "it is not the size that {MANIFEST_NAME} records"
                );
                Box::new(Cursor::new(content))
            }
        };
        decompress(progress.wrap_read(stored), self.compression)
    }
}

/// Each reads on through streams that follow one another.
pub fn decompress(
    stored: impl Read + 'static,
    compression: Option<Compression>,
) -> Result<Box<dyn Read>> {
    Ok(match compression {
        None => Box::new(stored),
        Some(Compression::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(stored)),
        Some(Compression::Zstd) => Box::new(zstd::Decoder::new(stored)?),
        Some(Compression::Bzip2) => {
            Box::new(bzip2::bufread::MultiBzDecoder::new(BufReader::new(stored)))
        }
    })
}
