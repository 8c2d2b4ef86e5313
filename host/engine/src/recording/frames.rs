//! The container of a recording: a versioned header, then compressed frames with checksums.
//!
//! A frame is its compressed length, its plain length and its CRC-32, as little-endian `u32`s,
//! and then an LZ4 block. Each stands alone, so a file that is cut reads up to the cut.

use std::io::{self, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use probebox_diagnostic::failed;

const MAGIC: &[u8; 12] = b"probebox-rec";
const VERSION: u32 = 1;
const MAX_FRAME: usize = 32 << 20;

pub(super) fn write_header(out: &mut impl Write) -> io::Result<()> {
    out.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())
}

pub(super) fn write_frame(out: &mut impl Write, plain: &[u8]) -> io::Result<()> {
    if plain.len() > MAX_FRAME {
        return Err(io::Error::other(format!(
            "one entry is larger than {} MiB",
            MAX_FRAME >> 20
        )));
    }
    let packed = lz4_flex::block::compress(plain);
    let header = [
        packed.len() as u32,
        plain.len() as u32,
        crc32fast::hash(&packed),
    ];
    out.write_all(&[header.map(u32::to_le_bytes).as_flattened(), &packed].concat())
}

/// Reads `len` bytes, or nothing if the file ends first.
fn read_whole(input: &mut impl Read, len: usize) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::with_capacity(len.min(1 << 20));
    input.take(len as u64).read_to_end(&mut bytes)?;
    Ok((bytes.len() == len).then_some(bytes))
}

fn word(bytes: &[u8], index: usize) -> u32 {
    u32::from_le_bytes(bytes.as_chunks().0[index])
}

pub(super) fn read_header(input: &mut impl Read) -> Result<()> {
    let header = read_whole(input, MAGIC.len() + 4)?.filter(|header| header.starts_with(MAGIC));
    let header = header.context(
        failed("it is not a probebox recording").help("make one with `probebox run --record FILE`"),
    )?;
    match word(&header[MAGIC.len()..], 0) {
        VERSION => Ok(()),
        other => bail!(
            failed(format!(
                "it has format {other}, and this probebox reads format {VERSION}"
            ))
            .help("upgrade probebox")
        ),
    }
}

/// Puts the next frame in `plain`, and returns whether there was a whole one.
pub(super) fn read_frame(input: &mut impl Read, plain: &mut Vec<u8>) -> Result<bool> {
    // A crash can leave zeros where the file was last extended.
    let Some(header) = read_whole(input, 12)?.filter(|header| word(header, 0) != 0) else {
        return Ok(false);
    };
    let (packed_len, plain_len) = (word(&header, 0) as usize, word(&header, 1) as usize);
    ensure!(
        packed_len <= 2 * MAX_FRAME && plain_len <= MAX_FRAME,
        "a frame is too large"
    );
    let Some(packed) = read_whole(input, packed_len)? else {
        return Ok(false);
    };
    ensure!(
        crc32fast::hash(&packed) == word(&header, 2),
        "a frame fails its checksum"
    );
    plain.resize(plain_len, 0);
    ensure!(
        lz4_flex::block::decompress_into(&packed, plain)? == plain_len,
        "a frame is shorter than it says"
    );
    Ok(true)
}
