//! Where a variable's bytes come from, which decides the grant that shows them.
//!
//! gcc does not record `__user`, and a tracepoint does not say what it copied. So this goes by the
//! kernel's conventions, and whatever they do not vouch for needs the stricter grant.

use anyhow::Result;

use crate::types::{Node, Signature, Type};

/// Whose bytes a variable or a tracepoint's field holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Provenance {
    Kernel,
    /// A copy of a process's memory.
    Process,
    /// Text that may be either's.
    Unknown,
}

/// By group, the tracepoints' fields whose text is a name that the kernel keeps.
#[rustfmt::skip]
const KERNEL_TEXT: &[(&str, &[&str])] = &[
    ("avc", &["scontext", "tclass", "tcontext"]),
    ("block", &["cmd", "rwbs"]),
    ("bridge", &["br_dev", "dev"]),
    ("btrfs", &["name", "reason", "type"]),
    ("cgroup", &["dst_path", "name", "path"]),
    ("clk", &["name", "pname"]),
    ("devlink", &["bus_name", "dev_name", "driver_name", "reporter_name", "trap_name"]),
    ("dma", &["device"]),
    ("dma_fence", &["driver", "timeline"]),
    ("ext4", &["function"]),
    ("fib", &["name"]),
    ("fib6", &["name"]),
    ("huge_memory", &["filename"]),
    ("initcall", &["level"]),
    ("io_uring", &["op_str"]),
    ("iocost", &["cgroup", "devname"]),
    ("iommu", &["device", "driver"]),
    ("ipi", &["reason"]),
    ("irq", &["name"]),
    ("kmem", &["name"]),
    ("kyber", &["domain", "type"]),
    ("lock", &["name"]),
    ("module", &["name"]),
    ("napi", &["dev_name"]),
    ("neigh", &["dev"]),
    ("net", &["driver", "name"]),
    ("netlink", &["msg"]),
    ("nfs", &["name", "new_name", "old_name"]),
    ("nfs4", &["name", "newname", "oldname"]),
    ("power", &["action", "device", "driver", "name", "parent", "pm_ops"]),
    ("qdisc", &["dev", "kind"]),
    ("rcu", &["rcuname", "reason", "s"]),
    ("rpm", &["name"]),
    ("sched", &["filename", "interp"]),
    ("sock", &["name"]),
    ("sunrpc", &["addr", "port", "procname", "progname", "q_name", "servername"]),
    ("swiotlb", &["dev_name"]),
    ("task", &["newcomm", "oldcomm"]),
    ("wbt", &["name"]),
    ("workqueue", &["workqueue"]),
    ("writeback", &["bdi", "name"]),
    ("xfs", &["name", "src_name", "target_name"]),
];

/// The groups whose arrays of bytes are what a process handed to a device, or a guest's code.
const PAYLOADS: &[&str] = &["9p", "i2c", "i2c_slave", "kvm", "nvme", "smbus", "spi"];

/// `declared` is the field's C type.
pub(super) fn of_field(group: &str, field: &str, declared: &str) -> Provenance {
    let is_array = declared.contains('[');
    if group.starts_with("user_events")
        || is_array && (group == "syscalls" || PAYLOADS.contains(&group))
    {
        return Provenance::Process;
    }
    let words: Vec<_> = declared.split([' ', '[', '*']).collect();
    let is_text = words.contains(&"char")
        && !words.contains(&"unsigned")
        && (is_array || declared.contains('*'));
    let is_listed = |(known, fields): &(&str, &[&str])| *known == group && fields.contains(&field);
    let is_command = field == "comm" || field.ends_with("_comm");
    // A system call's pointer is only a number until it is followed, into user memory.
    if !is_text || group == "syscalls" || is_command || KERNEL_TEXT.iter().any(is_listed) {
        Provenance::Kernel
    } else {
        Provenance::Unknown
    }
}

/// The functions that are the body of a system call, whose every pointer is the caller's.
const SYSTEM_CALLS: &[&str] = &[
    "__do_sys_",
    "__se_sys_",
    "__do_compat_sys_",
    "__se_compat_sys_",
];
/// The functions that take a system call's text as it came.
const TAKE_USER_TEXT: &[&str] = &[
    "do_sys_",
    "ksys_",
    "user_path_",
    "do_faccessat",
    "strncpy_from_user",
    "strndup_user",
    "strnlen_user",
];
const COPY_USER_PATHS: &[&str] = &["getname", "getname_flags", "getname_uflags", "do_getname"];
/// The names that the kernel gives to no `char *` of its own.
const USER_TEXT: &[&str] = &["ubuf", "userbuf", "user_buf", "user_buffer", "useraddr"];

/// Whether a function's parameter points into the calling process.
pub(super) fn points_to_process(function: &str, signature: &Signature, name: &str) -> Result<bool> {
    let parameters = &signature.parameters;
    let Some(at) = parameters.iter().position(|(it, _)| *it == Some(name)) else {
        return Ok(false);
    };
    let Node::Pointer(to) = parameters[at].1.peel()?.node else {
        return Ok(false);
    };
    let starts_as = |starts: &[&str]| starts.iter().any(|start| function.starts_with(start));
    Ok(starts_as(SYSTEM_CALLS)
        || to.peel()?.is_character()
            && (starts_as(TAKE_USER_TEXT)
                || COPY_USER_PATHS.contains(&function)
                || USER_TEXT.contains(&name)
                || at == 1 && is_file_operation(parameters)?))
}

/// Whether the parameters are those of a file's `read` or `write`.
fn is_file_operation(parameters: &[(Option<&str>, Type)]) -> Result<bool> {
    let [(_, file), _, (_, count), (_, position)] = parameters else {
        return Ok(false);
    };
    Ok(file.name()? == "struct file *"
        && count.name()? == "size_t"
        && position.name()? == "loff_t *")
}

#[cfg(test)]
mod tests {
    use super::Provenance::{Kernel, Process, Unknown};
    use super::*;

    #[test]
    fn only_text_that_is_known_to_be_the_kernels_passes_for_it() {
        for (group, field, declared, expected) in [
            ("syscalls", "__buf_val", "__data_loc char[]", Process),
            ("syscalls", "buf", "const char *", Kernel),
            ("user_events", "count", "u32", Process),
            ("sched", "prev_comm", "char[16]", Kernel),
            ("net", "name", "__data_loc char[]", Kernel),
            ("tcp", "saddr", "__u8[4]", Kernel),
            ("bpf_trace", "bpf_string", "__data_loc char[]", Unknown),
            ("future", "name", "__rel_loc char[]", Unknown),
            ("future", "name", "const char *", Unknown),
            ("future", "state", "char", Kernel),
        ] {
            assert_eq!(
                of_field(group, field, declared),
                expected,
                "{group} {field}"
            );
        }
    }
}
