//! A block as stored: `codec (1) | [plain size (varint)] | payload | crc32c (4)`.

use std::cell::RefCell;

use bytes::Bytes;
use ostraca_model::codec::{Malformed, Reader, put_checksum, put_varint, strip_checksum};
use ostraca_model::{Compression, limits};
use zstd::bulk;

const RAW: u8 = 0;
const LZ4: u8 = 1;
const ZSTD: u8 = 2;

const ZSTD_LEVEL: i32 = 3;
/// Each failure to pay, beyond the second and up to this many, skips one more block.
const MOST_FAILURES: u32 = 16;

pub struct Packer {
    compression: Compression,
    zstd: Option<bulk::Compressor<'static>>,
    scratch: Vec<u8>,
    failures: u32,
    rest_left: u32,
}

impl Packer {
    pub fn new(compression: Compression) -> Self {
        Self { compression, zstd: None, scratch: Vec::new(), failures: 0, rest_left: 0 }
    }

    pub fn pack(&mut self, block: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        match self.compress_if_it_pays(block) {
            Some((codec, size)) => {
                out.push(codec);
                put_varint(out, block.len() as u64);
                out.extend_from_slice(&self.scratch[..size]);
            }
            None => {
                out.push(RAW);
                out.extend_from_slice(block);
            }
        }
        put_checksum(out, start);
    }

    /// Compression pays if it saves an eighth.
    fn compress_if_it_pays(&mut self, block: &[u8]) -> Option<(u8, usize)> {
        if self.rest_left > 0 {
            self.rest_left -= 1;
            return None;
        }
        let packed = self.compress(block).filter(|&(_, size)| size < block.len() / 8 * 7);
        self.failures = if packed.is_some() { 0 } else { MOST_FAILURES.min(self.failures + 1) };
        // A stray block of noise must not cost its neighbours their compression.
        self.rest_left = self.failures.saturating_sub(2);
        packed
    }

    fn compress(&mut self, block: &[u8]) -> Option<(u8, usize)> {
        let room = lz4_flex::block::get_maximum_output_size(block.len());
        match self.compression {
            Compression::None => return None,
            _ => self.scratch.resize(room.max(self.scratch.len()), 0),
        }
        if self.compression == Compression::Lz4 {
            return Some((LZ4, lz4_flex::block::compress_into(block, &mut self.scratch).ok()?));
        }
        if self.zstd.is_none() {
            self.zstd = bulk::Compressor::new(ZSTD_LEVEL).ok();
        }
        Some((ZSTD, self.zstd.as_mut()?.compress_to_buffer(block, &mut self.scratch[..]).ok()?))
    }
}

thread_local! {
    static ZSTD_CONTEXT: RefCell<bulk::Decompressor<'static>> = RefCell::default();
}

/// The plain bytes of a stored block that has been checked, unless it is compressed.
pub fn if_raw(stored: &[u8]) -> Option<&[u8]> {
    stored.split_last_chunk::<4>()?.0.strip_prefix(&[RAW])
}

/// Checks a stored block and returns its plain bytes. A raw one shares `stored`'s buffer.
pub fn unpack(stored: &Bytes) -> Result<Bytes, Malformed> {
    let mut reader = Reader(strip_checksum(stored).ok_or(Malformed)?);
    let codec = reader.byte()?;
    if codec == RAW {
        return Ok(stored.slice_ref(reader.0));
    }
    let size = reader.varint()? as usize;
    if size > limits::MESSAGE_BYTES {
        return Err(Malformed);
    }
    let plain = match codec {
        LZ4 => lz4_flex::block::decompress(reader.0, size).ok(),
        ZSTD => ZSTD_CONTEXT.with_borrow_mut(|context| context.decompress(reader.0, size).ok()),
        _ => None,
    };
    plain.filter(|plain| plain.len() == size).map(Bytes::from).ok_or(Malformed)
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn text_is_compressed_and_noise_is_stored_raw() {
        let text = b"com.example.www/index.html ".repeat(300);
        let mut noise = vec![0; 8192];
        StdRng::seed_from_u64(1).fill_bytes(&mut noise);
        let cases = [
            (Compression::Lz4, &text, LZ4),
            (Compression::Zstd, &text, ZSTD),
            (Compression::None, &text, RAW),
            (Compression::Lz4, &noise, RAW),
            (Compression::Zstd, &noise, RAW),
        ];
        for (compression, block, codec) in cases {
            let mut stored = Vec::new();
            Packer::new(compression).pack(block, &mut stored);
            assert_eq!(stored[0], codec);
            assert_eq!(unpack(&stored.into()).unwrap(), block);
        }
    }
}
