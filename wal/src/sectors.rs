//! How batches share one slot of a directory, so that damage is told from a torn write.
//!
//! The slot is created whole, full of blank sectors, and batches are written over those. A disk
//! writes a sector or leaves it, so a power cut can leave the last batch with blank sectors, but
//! nothing else. No written sector is blank or one bit from it, and the last is never written.
//! So a flipped bit or a shortened file cannot pass for a write that was not finished.
//!
//! ```text
//! slot     sector...
//! sector   mark (1) | 511 bytes of a batch, padded with zeros     or 512 zeros
//! ```

use bytes::Bytes;
use ostraca_store::PageBuffer;

pub const SECTOR_BYTES: usize = 512;
const PAYLOAD_BYTES: usize = SECTOR_BYTES - 1;

/// Any two marks differ in at least two bits.
const MIDDLE: u8 = 0x99;
const STARTS: u8 = 0x60;
const ENDS: u8 = 0x06;

pub fn is_shared(slot: &[u8]) -> bool {
    slot.first().is_some_and(|&mark| mark & !ENDS == MIDDLE | STARTS)
}

pub fn framed_bytes(batch_bytes: usize) -> usize {
    batch_bytes.div_ceil(PAYLOAD_BYTES) * SECTOR_BYTES
}

/// Blank sectors follow, up to `least_bytes`.
pub fn frame(batch: &[u8], least_bytes: usize) -> Bytes {
    let bytes = framed_bytes(batch.len()).max(least_bytes);
    let mut buffer = PageBuffer::zeroed(bytes);
    let out = buffer.content_mut();
    for (sector, part) in out.chunks_mut(SECTOR_BYTES).zip(batch.chunks(PAYLOAD_BYTES)) {
        sector[0] = MIDDLE;
        sector[1..=part.len()].copy_from_slice(part);
    }
    out[0] |= STARTS;
    out[framed_bytes(batch.len()) - SECTOR_BYTES] |= ENDS;
    buffer.freeze()
}

/// The whole batches, with their padding. One that a power cut tore is left out.
pub fn unframe(slot: &[u8]) -> Result<Vec<Vec<u8>>, &'static str> {
    let mut sectors = slot.as_chunks::<SECTOR_BYTES>().0.iter();
    let (mut batches, mut batch) = (Vec::new(), Vec::new());
    loop {
        let sector @ [mark, payload @ ..] = sectors.next().ok_or("it is cut short")?;
        if *sector == [0; SECTOR_BYTES] {
            break;
        }
        let expected = if batch.is_empty() { MIDDLE | STARTS } else { MIDDLE };
        if *mark != expected && *mark != expected | ENDS {
            return Err("a sector has a wrong mark");
        }
        batch.extend_from_slice(payload);
        if *mark != expected {
            batches.push(std::mem::take(&mut batch));
        }
    }
    // A batch is begun only once the one before it is synced.
    match sectors.any(|sector| is_shared(sector)) {
        true => Err("a sector has been wiped"),
        false => Ok(batches),
    }
}
