//! The system calls that a worker or a parser may make. Any other fails with `EPERM`.

use std::collections::BTreeMap;

use anyhow::Result;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

const ALLOWED: &[libc::c_long] = &[
    // The socket, and a panic's message.
    libc::SYS_recvfrom,
    libc::SYS_sendto,
    libc::SYS_write,
    // The allocator, WebAssembly's memories, and compiled code.
    libc::SYS_brk,
    libc::SYS_mprotect,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_membarrier,
    // Traps.
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sigaltstack,
    // The standard library and the compiler's threads.
    libc::SYS_clock_gettime,
    libc::SYS_getrandom,
    libc::SYS_sched_yield,
    libc::SYS_restart_syscall,
    libc::SYS_getpid,
    libc::SYS_gettid,
    libc::SYS_exit,
    libc::SYS_exit_group,
];

/// For files that are already open.
const READING: &[libc::c_long] = &[
    libc::SYS_recvmsg,
    libc::SYS_read,
    libc::SYS_lseek,
    libc::SYS_statx,
    libc::SYS_geteuid,
    libc::SYS_close,
];

/// Filters every thread of the process, for good.
pub fn apply(reads_files: bool) -> Result<()> {
    use libc::{MAP_ANONYMOUS, MAP_GROWSDOWN, MAP_HUGETLB, MAP_PRIVATE, MAP_SHARED, MAP_TYPE};
    let mapping = MAP_TYPE | MAP_ANONYMOUS | MAP_GROWSDOWN | MAP_HUGETLB;
    let (reading, mappings): (_, &[_]) = match reads_files {
        true => (READING, &[MAP_PRIVATE | MAP_ANONYMOUS, MAP_SHARED]),
        false => (&[], &[MAP_PRIVATE | MAP_ANONYMOUS]),
    };
    let waits = [libc::FUTEX_WAIT, libc::FUTEX_WAKE, libc::FUTEX_WAIT_BITSET];
    // The call, which argument, the bits of it that matter, and the values that they may have.
    let restricted: [(_, u8, i32, &[i32]); 4] = [
        // Other kinds of memory escape the data limit.
        (libc::SYS_mmap, 3, mapping, mappings),
        (libc::SYS_madvise, 2, !0, &[libc::MADV_DONTNEED]),
        (libc::SYS_futex, 1, libc::FUTEX_CMD_MASK, &waits),
        // For `abort`.
        (libc::SYS_tgkill, 0, !0, &[std::process::id().cast_signed()]),
    ];

    let allowed = ALLOWED.iter().chain(reading);
    let mut rules: BTreeMap<_, _> = allowed.map(|&call| (call, Vec::new())).collect();
    for (call, argument, mask, values) in restricted {
        for &value in values {
            let test = SeccompCmpOp::MaskedEq(mask.cast_unsigned().into());
            let value = value.cast_unsigned().into();
            let condition = SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, value)?;
            rules
                .entry(call)
                .or_default()
                .push(SeccompRule::new(vec![condition])?);
        }
    }
    let deny = SeccompAction::Errno(libc::EPERM.cast_unsigned());
    let arch = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(rules, deny, SeccompAction::Allow, arch)?;
    Ok(seccompiler::apply_filter_all_threads(
        &BpfProgram::try_from(filter)?,
    )?)
}
