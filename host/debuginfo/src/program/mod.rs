//! A user program or a library: how its file is mapped, and where a uprobe may go in it.

mod crossings;
mod disassembly;
mod exits;
mod indirect;
mod linking;
mod markers;
mod placement;
mod returns;
mod symbols;
pub(crate) mod thunks;

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Result, bail, ensure};
use foldhash::HashMap;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{Object, ObjectKind, ObjectSymbol, elf};
use probebox_diagnostic::{Diagnostic, failed};

pub use linking::Linking;

use crate::address::FileOffset;
use crate::dwarf::DebugInfo;
use crate::elf::{Elf, damaged};
use crate::image::{Image, Origin};
use crate::locate::Locator;
use crate::symbols::Symbol;
use crate::{Arch, demangle};

type File = ElfFile64<'static, object::Endianness>;

const PAGE: u64 = 4096;

pub(crate) struct Program {
    pub image: Arc<Image>,
    binary: Arc<Elf>,
    /// The IFUNCs whose implementations are not known.
    pub unresolved: Vec<Symbol>,
    segments: Vec<Segment>,
    pub linking: Linking,
    pub is_go: bool,
    /// It defines or calls C++ or Rust functions.
    pub has_mangled_names: bool,
    got: OnceLock<Vec<linking::GotEntry>>,
    relocations: OnceLock<HashMap<u64, linking::Relocation>>,
    crossings: OnceLock<Vec<crossings::Crossing>>,
    markers: OnceLock<Vec<markers::Marker>>,
    /// By their start, the functions that have had a site past their entry.
    disassemblies: Mutex<HashMap<u64, Arc<disassembly::Disassembly>>>,
}

/// The part of a loadable segment that comes from the file.
struct Segment {
    address: u64,
    offset: u64,
    bytes: &'static [u8],
    flags: u32,
}

impl Program {
    /// Refuses a file that no process maps as x86-64 code.
    pub fn new(path: &str, binary: Arc<Elf>, locator: &Arc<Locator>) -> Result<Self> {
        ensure!(
            matches!(
                binary.object.kind(),
                ObjectKind::Executable | ObjectKind::Dynamic
            ),
            failed("it is an object file or a core dump, which no process runs")
                .help("give the linked program or library")
        );
        let (object::File::Elf64(file), Arch::X86_64) = (&binary.object, binary.arch) else {
            bail!(not_x86_64());
        };
        ensure!(cfg!(target_arch = "x86_64"), not_x86_64());
        let has_bytes = |name| binary.index_of(name).is_some();
        ensure!(
            has_bytes(".text") || binary.object.section_by_name(".text").is_none(),
            failed("it is a debug file, which holds no code and which no process runs")
                .help("give the program itself; its debug file is found by build ID or debuglink")
        );
        let mut segments = Vec::new();
        for header in file.elf_program_headers() {
            let endian = file.endian();
            if header.p_type(endian) == elf::PT_LOAD {
                let bytes = header.data(endian, file.data());
                let segment = Segment {
                    address: header.p_vaddr(endian),
                    offset: header.p_offset(endian),
                    bytes: bytes.map_err(|()| damaged("a segment is outside the file"))?,
                    flags: header.p_flags(endian),
                };
                if segment.address >> 62 != 0 {
                    return Err(damaged("a segment is outside a process's memory"));
                }
                segments.push(segment);
            }
        }
        let mut symbols = file.dynamic_symbols().chain(file.symbols());
        let mut program = Self {
            segments,
            linking: Linking::read(file).map_err(damaged)?,
            image: Arc::new(read_image(path, &binary, locator)?),
            binary: binary.clone(),
            unresolved: Vec::new(),
            is_go: [".go.buildinfo", ".gopclntab", ".note.go.buildid"]
                .into_iter()
                .any(has_bytes),
            has_mangled_names: symbols.any(|symbol| symbol.name().is_ok_and(demangle::is_mangled)),
            got: OnceLock::new(),
            relocations: OnceLock::new(),
            crossings: OnceLock::new(),
            markers: OnceLock::new(),
            disassemblies: Mutex::default(),
        };
        let (symbols, unresolved) = symbols::resolve_indirect(&program)?;
        let image = Arc::get_mut(&mut program.image).expect("no site shares it yet");
        (image.symbols, program.unresolved) = (symbols, unresolved);
        Ok(program)
    }

    fn segment(&self, address: u64, flag: u32) -> Option<&Segment> {
        self.segments.iter().find(|segment| {
            segment.flags & flag != 0
                && address.wrapping_sub(segment.address) < segment.bytes.len() as u64
        })
    }

    /// What a process finds from an address to the end of its segment, if it can run it.
    fn code(&self, address: u64) -> Option<&'static [u8]> {
        let segment = self.segment(address, elf::PF_X)?;
        Some(&segment.bytes[(address - segment.address) as usize..])
    }

    /// Where in the file the code at an address is.
    fn file_offset(&self, address: u64) -> Option<FileOffset> {
        let segment = self.segment(address, elf::PF_X)?;
        Some(FileOffset(address - segment.address + segment.offset))
    }

    /// An address in the code, less its offset in the file.
    pub fn bias(&self, address: u64) -> Option<u64> {
        Some(address.wrapping_sub(self.file_offset(address)?.0))
    }

    /// The address of the code at an offset in the file.
    pub fn address_at(&self, FileOffset(offset): FileOffset) -> Option<u64> {
        let code = self.segments.iter().find(|segment| {
            segment.flags & elf::PF_X != 0
                && offset.wrapping_sub(segment.offset) < segment.bytes.len() as u64
        })?;
        Some(offset - code.offset + code.address)
    }

    /// The file offset of a marker's semaphore, if the kernel would find it by that.
    ///
    /// It takes the first writable mapping of that page of the file, and lld may map a page twice.
    fn semaphore_offset(&self, address: u64) -> Result<FileOffset, &'static str> {
        let segment = self
            .segment(address, elf::PF_W)
            .filter(|_| address.is_multiple_of(2))
            .ok_or("its semaphore is not in the file's writable data")?;
        let offset = address - segment.address + segment.offset;
        let is_mapped_earlier = self.segments.iter().any(|other| {
            let end = (other.offset + other.bytes.len() as u64).next_multiple_of(PAGE);
            other.flags & elf::PF_W != 0
                && other.address < segment.address
                && (other.offset / PAGE * PAGE..end).contains(&offset)
        });
        match is_mapped_earlier {
            true => Err(
                "the page of its semaphore is mapped twice, and the kernel would set the wrong copy; \
                 link with `-z separate-loadable-segments`",
            ),
            false => Ok(FileOffset(offset)),
        }
    }
}

fn read_image(path: &str, binary: &Arc<Elf>, locator: &Arc<Locator>) -> Result<Image> {
    let (debug_file, refused) = locator.dwarf_of(binary, None)?;
    let symbols = symbols::read(binary, debug_file.as_deref())?;
    let (origin, sections) = (Origin::File(binary.clone()), binary.sections.clone());
    let mut image = Image::new(path, origin, sections, symbols, refused);
    let dwarf = debug_file.filter(|it| it.has_dwarf());
    image.debug = dwarf.map(|file| DebugInfo::new(file, locator.clone(), None));
    Ok(image)
}

pub(crate) fn not_x86_64() -> Diagnostic {
    failed("it is a 32-bit program or one for another processor, and only x86-64 programs can be probed")
        .help("give an x86-64 build, on an x86-64 machine")
}

/// The code of the function or the fragment that holds an address, whether or not it has a symbol.
fn extent(image: &Image, address: u64) -> Result<Option<Range<u64>>> {
    let symbol = image.symbols.containing(address);
    if let Some(symbol) = symbol.filter(|symbol| symbol.size > 0) {
        return Ok(Some(symbol.range()));
    }
    let described = image.frame_rules(address)?.map(|rules| rules.code);
    Ok(match symbol {
        Some(symbol) => described
            .filter(|code| code.start == address)
            .or(Some(symbol.range())),
        None => described,
    })
}

fn file(binary: &Elf) -> &File {
    match &binary.object {
        object::File::Elf64(file) => file,
        _ => unreachable!("Program::new refuses other files"),
    }
}
