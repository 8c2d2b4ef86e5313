//! Where an object's bytes are, and the fetch that reads some of them.

use super::{Access, Base, Deref, FetchType};
use crate::elf::little_endian;
use crate::types::extend;

/// Something that may be unavailable at a site, with the reason.
pub(super) type Available<T> = Result<T, String>;

/// A number that a probe can compute: a fetch, plus a constant.
#[derive(Clone, Debug)]
pub(super) struct Word {
    pub base: Base,
    pub derefs: Vec<Deref>,
    pub addend: i64,
    /// How many of its low bits are right.
    pub bits: u8,
}

impl From<Base> for Word {
    fn from(base: Base) -> Self {
        Self {
            base,
            derefs: Vec::new(),
            addend: 0,
            bits: 64,
        }
    }
}

impl Word {
    pub fn plus(self, offset: i64) -> Self {
        Self {
            addend: self.addend.wrapping_add(offset),
            ..self
        }
    }

    pub fn constant(&self) -> Option<u64> {
        match self.base {
            Base::Constant(value) if self.derefs.is_empty() => {
                Some(value.wrapping_add(self.addend as u64))
            }
            _ => None,
        }
    }

    /// Whether it is the address of a global.
    pub fn is_global(&self) -> bool {
        matches!(
            self.base,
            Base::Symbol { .. } | Base::Address(_) | Base::File(_)
        ) && self.derefs.is_empty()
    }

    /// The word that is stored at this address.
    pub fn load(mut self, user: bool, certain: bool) -> Self {
        self.derefs.push(Deref {
            offset: self.addend,
            user,
            certain,
        });
        Self {
            addend: 0,
            bits: 64,
            ..self
        }
    }

    fn fetch(self, shape: FetchType) -> Access {
        Access {
            base: self.base,
            derefs: self.derefs,
            shape,
            addend: self.addend,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) enum Storage {
    Memory {
        address: Word,
        user: bool,
        certain: bool,
    },
    /// A register, or a value that the compiler kept nowhere but knows how to compute.
    Word(Word),
    /// One after another, each with its size in bits.
    Pieces(Vec<(i64, Storage)>),
    /// A field of a tracepoint's record. One of no fixed size holds text.
    Field {
        name: String,
        bytes: Option<u16>,
    },
    Missing(String),
}

impl From<Base> for Storage {
    fn from(base: Base) -> Self {
        Storage::Word(base.into())
    }
}

impl From<Available<Word>> for Storage {
    fn from(word: Available<Word>) -> Self {
        word.map_or_else(Storage::Missing, Storage::Word)
    }
}

impl Storage {
    pub fn missing(why: impl Into<String>) -> Self {
        Storage::Missing(why.into())
    }

    /// The memory at an address, if that is available. It is not yet marked as a process's.
    pub fn at(address: Available<Word>, certain: bool) -> Self {
        address.map_or_else(Storage::Missing, |address| Storage::Memory {
            address,
            user: false,
            certain,
        })
    }

    /// Marks memory as the running process's.
    pub fn mark_user(&mut self) {
        if let Storage::Memory { user, .. } = self {
            *user = true;
        }
    }

    /// A constant that is given as its bytes.
    pub fn literal(bytes: &[u8]) -> Self {
        let value = |bytes: &[u8]| Base::Constant(little_endian(bytes)).into();
        let word = |bytes: &[u8]| (bytes.len() as i64 * 8, value(bytes));
        Storage::Pieces(bytes.chunks(8).take(64).map(word).collect())
    }

    /// Part of the function's own stack frame.
    pub fn on_stack(stack_pointer: &'static str, offset: i64) -> Self {
        let address = Word::from(Base::Register(stack_pointer)).plus(offset);
        Storage::at(Ok(address), true)
    }

    /// Whether any of it can be read.
    pub fn exists(&self) -> bool {
        match self {
            Storage::Pieces(pieces) => pieces.iter().any(|(_, piece)| piece.exists()),
            Storage::Word(word) => !word.is_global(),
            Storage::Missing(_) => false,
            _ => true,
        }
    }

    /// The one piece that holds `bits` bits at `offset`, and their offset in it.
    fn piece(&self, mut offset: i64, bits: i64) -> Available<(&Storage, i64)> {
        match self {
            Storage::Missing(why) => Err(why.clone()),
            Storage::Pieces(pieces) => {
                for (size, piece) in pieces {
                    if offset >= 0 && offset + bits <= *size {
                        return piece.piece(offset, bits);
                    } else if offset < *size {
                        return Err("it is split over several places".into());
                    }
                    offset -= size;
                }
                Err("that part of it was optimised out".into())
            }
            _ => Ok((self, offset)),
        }
    }

    /// The fetch of an integer of 1 to 64 bits that starts `offset` bits in.
    pub fn integer(&self, offset: i64, bits: u8, signed: bool) -> Available<Access> {
        let (piece, offset) = self.piece(offset, bits.into())?;
        if let Storage::Word(word) = piece {
            return word_part(word, offset, bits, signed);
        }
        // An aligned unit never reaches into a page that the bits are not in.
        let in_unit = |bytes: &u8| {
            offset.rem_euclid(i64::from(*bytes) * 8) + i64::from(bits) <= i64::from(*bytes) * 8
        };
        let shift = match SIZES.into_iter().find(in_unit) {
            Some(bytes)
                if offset % 8 != 0 || !SIZES.contains(&(bits / 8)) || !bits.is_multiple_of(8) =>
            {
                offset.rem_euclid(i64::from(bytes) * 8)
            }
            _ => offset.rem_euclid(8),
        };
        piece.block(offset - shift, shape(shift, bits, signed)?)
    }

    /// The fetch of whole bytes that lie in memory or in a record, `offset` bits in.
    pub fn block(&self, offset: i64, shape: FetchType) -> Available<Access> {
        let bytes = match shape {
            FetchType::Scalar { bytes, .. } | FetchType::Bits { bytes, .. } => i64::from(bytes),
            FetchType::Array { bytes, count, .. } => i64::from(bytes) * i64::from(count),
            FetchType::String { limit } => limit.unwrap_or(1).into(),
        };
        let (piece, offset) = self.piece(offset, bytes * 8)?;
        let offset = offset / 8;
        match piece {
            Storage::Memory {
                address,
                user,
                certain,
            } => {
                let address = address.clone().plus(offset);
                Ok(address.load(*user, *certain).fetch(shape))
            }
            Storage::Field { name, bytes: size } => {
                let inside = match size {
                    Some(size) => offset >= 0 && offset + bytes <= i64::from(*size),
                    None => offset == 0 && matches!(shape, FetchType::String { .. }),
                };
                let base = Base::Field {
                    name: name.clone(),
                    offset: offset as u16,
                };
                inside
                    .then(|| Word::from(base).fetch(shape))
                    .ok_or("the tracepoint's field does not hold that".into())
            }
            _ => Err("it is not in memory here".into()),
        }
    }

    /// The address of the byte that is `offset` bits in.
    pub fn address(&self, offset: i64) -> Available<Word> {
        match self {
            Storage::Memory { address, .. } => Ok(address.clone().plus(offset / 8)),
            Storage::Missing(why) => Err(why.clone()),
            _ => Err("it has no address here".into()),
        }
    }

    /// The pointer that is stored `offset` bits in.
    pub fn pointer(&self, offset: i64, word: u8) -> Available<Word> {
        let bits = word * 8;
        if let (Storage::Word(whole), 0) = self.piece(offset, bits.into())?
            && whole.is_global()
        {
            return Ok(whole.clone());
        }
        let access = self.integer(offset, bits, false)?;
        match access.shape {
            FetchType::Scalar { .. } => Ok(Word {
                base: access.base,
                derefs: access.derefs,
                addend: access.addend,
                bits,
            }),
            _ => Err("it is only part of a register".into()),
        }
    }
}

const SIZES: [u8; 4] = [1, 2, 4, 8];

fn shape(shift: i64, width: u8, signed: bool) -> Available<FetchType> {
    let bytes = SIZES
        .into_iter()
        .find(|&bytes| shift + i64::from(width) <= i64::from(bytes) * 8);
    match bytes.ok_or("it spans more than eight bytes")? {
        bytes if width == bytes * 8 => Ok(FetchType::Scalar { bytes, signed }),
        bytes => Ok(FetchType::Bits {
            bytes,
            shift: shift as u8,
            width,
            signed,
        }),
    }
}

fn word_part(word: &Word, offset: i64, bits: u8, signed: bool) -> Available<Access> {
    if offset < 0 || offset + i64::from(bits) > word.bits.into() {
        return Err("it is not all in one register".into());
    }
    if word.is_global() {
        return Err("it is the address of a global, which a probe cannot fetch".into());
    }
    if let Some(value) = word.constant() {
        let value = Base::Constant(extend(value >> offset, bits, signed));
        return Ok(Word::from(value).fetch(shape(0, bits.max(8).next_power_of_two(), signed)?));
    }
    match shape(offset, bits, signed)? {
        FetchType::Bits { .. } if word.addend != 0 => Err(COMPUTED.into()),
        shape => Ok(word.clone().fetch(shape)),
    }
}

pub(super) const COMPUTED: &str =
    "the compiler keeps only a formula for it, which a probe cannot work out";
