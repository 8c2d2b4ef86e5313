//! USDT markers: no-ops that a note names, with the places of their arguments.

use anyhow::{Context, Result};
use object::read::elf::SectionHeader;

use super::{Program, file};
use crate::elf::{Elf, damaged, little_endian};
use crate::{Placement, SiteKind, Skip, SkipReason, try_once, x86};

const NT_STAPSDT: u32 = 3;

pub(crate) struct Marker {
    pub provider: &'static str,
    pub name: &'static str,
    pub address: u64,
    /// The counter that tells the program that someone is listening.
    semaphore: Option<u64>,
    /// As the assembler has them, such as `-4@%edi 8@16(%rsp)`.
    pub arguments: &'static str,
}

impl Program {
    /// In the order of their addresses.
    pub fn markers(&self) -> Result<&[Marker]> {
        let markers = try_once(&self.markers, || read(&self.binary))
            .with_context(|| format!("cannot use the markers of {}", self.image.name))?;
        Ok(markers)
    }

    pub fn marker_placement(&self, marker: &Marker) -> Result<Result<Placement, Skip>> {
        let is_nop = |pc: &u64| self.instruction(*pc).is_some_and(|it| x86::is_nop(&it));
        let pc = self.inner(SiteKind::Marker, marker.address)?;
        let pc = pc.and_then(|pc| {
            let why = "its note points at something other than a no-op";
            Some(pc).filter(is_nop).ok_or(why)
        });
        let mut placement = self.place(pc);
        if let (Ok(Placement::File { semaphore, .. }), Some(address)) =
            (&mut placement, marker.semaphore)
        {
            match self.semaphore_offset(address) {
                Ok(offset) => *semaphore = Some(offset.0),
                Err(why) => placement = Err(Skip::new(SkipReason::Ambiguous, why)),
            }
        }
        Ok(placement)
    }
}

fn read(binary: &Elf) -> Result<Vec<Marker>> {
    let (file, endian) = (file(binary), file(binary).endian());
    let table = file.elf_section_table();
    let section = |name: &str| Some(table.section_by_name(endian, name.as_bytes())?.1);
    let notes = section(".note.stapsdt").map(|it| it.notes(endian, file.data()));
    let base = section(".stapsdt.base").map(|it| it.sh_addr(endian));
    let mut markers = Vec::new();
    let notes = notes.transpose().map_err(damaged)?.flatten();
    for note in notes.into_iter().flatten() {
        let note = note.map_err(damaged)?;
        if note.name() == b"stapsdt" && note.n_type(endian) == NT_STAPSDT {
            let marker = parse(note.desc(), base).ok_or_else(|| damaged("a note is malformed"))?;
            markers.push(marker);
        }
    }
    // The linker leaves the note of a function that it has dropped.
    markers.retain(|marker| super::symbols::section_at(binary, marker.address, true).is_some());
    markers.sort_by_key(|marker| marker.address);
    Ok(markers)
}

/// A note records where it expects `.stapsdt.base`, so that a file can be moved after linking.
fn parse(note: &'static [u8], base: Option<u64>) -> Option<Marker> {
    let (words, text) = note.split_at_checked(24)?;
    let [address, expected, semaphore] = [0, 8, 16].map(|at| little_endian(&words[at..at + 8]));
    let moved =
        |address: u64| address.wrapping_add(base.unwrap_or(expected).wrapping_sub(expected));
    let mut texts = str::from_utf8(text).ok()?.split('\0');
    Some(Marker {
        provider: texts.next()?,
        name: texts.next()?,
        arguments: texts.next()?,
        address: moved(address),
        semaphore: (semaphore != 0).then(|| moved(semaphore)),
    })
}
