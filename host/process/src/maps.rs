//! The files that a process runs code from.

use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use probebox_system::proc::{self, number_in_proc};
use procfs_core::FromBufRead;
use procfs_core::process::{MMPermissions, MMapPath, MemoryMaps};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Mapping {
    pub range: Range<u64>,
    /// Of the range's start, in the file.
    pub offset: u64,
    pub inode: u64,
    pub path: Arc<Path>,
}

impl Mapping {
    /// Only of a file, and under the path that it had.
    pub fn new(range: Range<u64>, offset: u64, inode: u64, path: &[u8]) -> Option<Self> {
        let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
        (inode != 0 && path.starts_with(b"/")).then(|| Self {
            range,
            offset,
            inode,
            path: Path::new(OsStr::from_bytes(path)).into(),
        })
    }

    /// Overlays and btrfs report other devices to stat than they do here, and overlays may set high bits.
    pub fn is_of(&self, file: &Metadata) -> bool {
        self.inode as u32 == file.ino() as u32
    }
}

/// A process's folder in /proc. Once its first thread has ended, only the others' say what it maps.
pub(crate) fn folder(pid: u32) -> io::Result<PathBuf> {
    let number = number_in_proc(pid).ok_or(io::ErrorKind::NotFound)?;
    // Only at the top of /proc does a thread's folder have `map_files`.
    let thread = (!is_alive(number))
        .then(|| threads(number).next())
        .flatten();
    Ok(format!("/proc/{}", thread.unwrap_or(number)).into())
}

fn is_alive(thread: u32) -> bool {
    let root = fs::read_link(format!("/proc/{thread}/root"));
    !root.is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
}

/// Those that have not ended. It goes by the numbers in /proc.
pub(crate) fn threads(process: u32) -> impl Iterator<Item = u32> {
    proc::threads(process).filter(move |&thread| thread != process || is_alive(thread))
}

pub(crate) fn of_process(pid: u32) -> io::Result<Vec<Mapping>> {
    let list = fs::read(folder(pid)?.join("maps"))?;
    Ok(list
        .split(|&byte| byte == b'\n')
        .filter_map(parse)
        .collect())
}

/// `START-END r-xp OFFSET DEVICE INODE   PATH`
fn parse(line: &[u8]) -> Option<Mapping> {
    // Anyone can choose a path, and procfs-core fails on one that is not UTF-8 and panics on `/SYSV`.
    let (columns, path) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
    let map = MemoryMaps::from_buf_read(columns).ok()?.0.pop()?;
    if map.pathname != MMapPath::Anonymous || !map.perms.contains(MMPermissions::EXECUTE) {
        return None;
    }
    Mapping::new(map.address.0..map.address.1, map.offset, map.inode, path)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn this_code_lies_in_a_mapping_of_this_program() {
        let here = (parse as *const ()).addr() as u64;
        let mappings = of_process(std::process::id()).unwrap();
        let own = mappings.iter().find(|it| it.range.contains(&here)).unwrap();
        assert_eq!(*own.path, std::env::current_exe().unwrap());
        assert!(own.is_of(&own.path.metadata().unwrap()));
    }

    #[test]
    fn an_odd_path_is_kept_as_it_is_and_a_name_in_brackets_is_no_path() {
        let parsed = |name: &[u8]| parse(&[b"1000-2000 r-xp 00000000 fe:01 77    ", name].concat());
        for path in [&b"/SYSV"[..], b"/a b/\xff.so", b"/ends in a space "] {
            assert_eq!(parsed(path).unwrap().path.as_os_str().as_bytes(), path);
        }
        assert_eq!(parsed(b"[anon_shmem:/lib/libc.so.6]"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_path_comes_back_and_any_cut_is_survived(start: u64, end: u64, offset: u64, path in "/[a é:-]{0,20}", cut in 0..60usize) {
            let line = format!("{start:x}-{end:x} r-xp {offset:08x} fe:01 77      {path} (deleted)");
            prop_assert_eq!(parse(line.as_bytes()), Mapping::new(start..end, offset, 77, path.as_bytes()));
            prop_assert_eq!(parse(line.replace("r-xp", "rw-p").as_bytes()), None);
            parse(&line.as_bytes()[..cut.min(line.len())]);
        }
    }
}
