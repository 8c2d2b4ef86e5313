//! Keeps kernel addresses from a recipe that was not granted them.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use probebox_debuginfo::{AddressRisk, Arch};

use crate::event::errno;

/// Tokens begin with the digit 1, which no address of a 64-bit machine does.
const TOKEN_MARK: u64 = 1 << 60;

/// The top of the address space is never moved by KASLR, and holds the usual negative numbers.
const SMALL_NEGATIVE: i64 = 8 << 20;

/// A 64-bit kernel's heap lies further below zero than this.
const ABOVE_THE_HEAP: i64 = 1 << 41;

/// Whether an x86-64 kernel has five levels of page tables. The flag is shown only if they are in use.
static FIVE_LEVELS: LazyLock<bool> = LazyLock::new(|| {
    let cpus = std::fs::read_to_string("/proc/cpuinfo");
    cpus.is_ok_and(|text| text.split_whitespace().any(|flag| flag == "la57"))
});

pub(crate) struct Mask {
    arch: Arch,
    /// A keyed hash gives equal tokens for equal addresses without remembering any.
    key: RandomState,
}

impl Mask {
    pub fn new(arch: Arch) -> Self {
        Self {
            arch,
            key: RandomState::new(),
        }
    }

    /// What the recipe sees in place of `word`, if it may not see that.
    pub fn token(&self, word: u64, risk: AddressRisk) -> Option<u64> {
        let (word, signed) = match self.arch {
            Arch::Arm => (word & 0xffff_ffff, (word as i32).into()),
            _ => (word, word as i64),
        };
        let telling = match risk {
            AddressRisk::None | AddressRisk::AmongBytes { .. } => false,
            _ if (-errno::MAX..=0).contains(&signed) => false,
            AddressRisk::Part => true,
            AddressRisk::Pointer => signed < 0 || self.in_kernel(word),
            AddressRisk::IfFarBelowZero => self.in_kernel(word) && signed < -ABOVE_THE_HEAP,
            AddressRisk::IfInKernelRange => {
                self.in_kernel(word) && !(-SMALL_NEGATIVE..0).contains(&signed)
            }
        };
        telling.then(|| TOKEN_MARK | (self.key.hash_one(word) % TOKEN_MARK))
    }

    /// A token for some bytes, if an address lies among them. They start `offset` bytes into a struct.
    pub fn token_among(&self, bytes: &[u8], offset: i64) -> Option<u64> {
        let words = bytes
            .windows(8)
            .map(|word| word.try_into().map_or(0, u64::from_le_bytes));
        let found = words
            .zip(offset..)
            .filter(|&(word, at)| self.stands_out(word, at % 8 == 0));
        // An address's own top bytes may end an earlier word that looks like one.
        self.token(found.last()?.0, AddressRisk::Pointer)
    }

    /// Whether a word is an address that other data seldom looks like.
    fn stands_out(&self, word: u64, is_aligned: bool) -> bool {
        let is_address = self.in_kernel(word) && !(-2 * SMALL_NEGATIVE..0).contains(&(word as i64));
        is_address
            && match self.arch {
                Arch::X86_64 => word >= 0xffff_8880_0000_0000 || is_aligned && *FIVE_LEVELS,
                Arch::Arm64 => word >> 48 == 0xffff && word << 16 != 0,
                Arch::Ppc64le => word >> 52 == 0xc00 && word << 16 != 0,
                // Most 32-bit numbers are addresses.
                Arch::Arm => false,
            }
    }

    fn in_kernel(&self, word: u64) -> bool {
        match self.arch {
            // Between the heap and the kernel's image there is only the firmware.
            Arch::X86_64 => word >> 56 == 0xff && !(-1 << 39..-1 << 31).contains(&(word as i64)),
            // The top byte may hold a tag.
            Arch::Arm64 => word >> 60 == 0xf && (word >> 52) & 0xf == 0xf,
            Arch::Ppc64le => word >> 56 == 0xc0,
            // The lowest of the splits that can be configured, less the modules' area.
            Arch::Arm => word >= 0x3f00_0000,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_found_anywhere_among_bytes_and_common_data_is_left_alone() {
        let mask = Mask::new(Arch::X86_64);
        for address in [0xffff_8880_0123_4560_u64, 0xffff_ffff_c012_3000] {
            for at in 0..=8 {
                let mut bytes = [b'x'; 16];
                bytes[at..at + 8].copy_from_slice(&address.to_le_bytes());
                let token = mask.token(address, AddressRisk::Pointer);
                assert_eq!(mask.token_among(&bytes, 0), token);
            }
        }
        let mapped = std::net::Ipv4Addr::LOCALHOST.to_ipv6_mapped().octets();
        for data in [
            &mapped[..],
            &[0xff; 16],
            b"ordinary text",
            b"\0\0\xff\xff\xff\xff\xff\xff",
        ] {
            assert_eq!(mask.token_among(data, 0), None);
        }
    }

    #[test]
    fn only_kernel_addresses_become_tokens_and_each_run_has_its_own() {
        let (mask, other) = (Mask::new(Arch::X86_64), Mask::new(Arch::X86_64));
        let address = 0xffff_8880_0123_4560;
        for risk in [AddressRisk::Pointer, AddressRisk::IfInKernelRange] {
            let token = mask.token(address, risk).unwrap();
            assert_eq!(mask.token(address, risk), Some(token));
            assert_ne!(mask.token(address + 8, risk), Some(token));
            assert_ne!(other.token(address, risk), Some(token));
            for harmless in [0, 4096, 0x7ffd_1234_5678, -22i64 as u64] {
                assert_eq!(mask.token(harmless, risk), None);
            }
        }
        assert!(mask.token(0x0123_4560, AddressRisk::Part).is_some());
        assert!(mask.token(address, AddressRisk::IfFarBelowZero).is_some());
        assert_eq!(
            mask.token(-50_000_000_i64 as u64, AddressRisk::IfFarBelowZero),
            None
        );
    }
}
