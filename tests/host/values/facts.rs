//! What a policy is told about each kind of expression. A fact left out here is a way around a grant.

use probebox_debuginfo::{
    AddressRisk, Query, Target, TargetOptions, TypedValue, Use, split_definition,
};
use probebox_tests::Kernel;

struct Facts(Target);

impl Facts {
    fn new() -> Self {
        let root = Some(Kernel::get("6.1").root.into());
        Self(
            Target::open(TargetOptions {
                root,
                ..TargetOptions::default()
            })
            .unwrap(),
        )
    }

    #[track_caller]
    fn value(&self, definition: &str) -> TypedValue {
        let (place, values) = split_definition(definition).unwrap();
        let sites = self
            .0
            .sites(&Query::new(place.parse().unwrap()))
            .unwrap()
            .sites;
        let found = sites
            .iter()
            .map(|site| self.0.values(site, &values[0].parse().unwrap()));
        found.reduce(Result::or).unwrap().unwrap().remove(0)
    }

    /// The uses, in order, with `~` before a member that is only touched.
    #[track_caller]
    fn uses(&self, definition: &str) -> Vec<String> {
        let spelt = |used| match used {
            Use::Variable => "values".into(),
            Use::ContainerVariable => "container".into(),
            Use::StackSlot => "stack".into(),
            Use::Global(name) => format!("@{name}"),
            Use::Field { owner, field } => format!("{owner}.{field}"),
            Use::Touches { owner, field } => format!("~{owner}.{field}"),
            Use::Pointee(name) => format!("*{name}"),
            Use::KernelString => "strings".into(),
            Use::UserMemory => "user".into(),
            Use::Cast { from, to } => format!("{from}:{to}"),
            Use::Raw(_) => "raw".into(),
        };
        self.value(definition).uses.into_iter().map(spelt).collect()
    }
}

#[test]
fn every_step_of_a_read_is_reported_and_no_address_goes_unflagged() {
    // One test, so that the kernel is indexed once.
    let facts = Facts::new();
    typed_reads_name_each_step(&facts);
    reads_that_types_do_not_confine_are_raw(&facts);
    casts_and_overlaps_are_named(&facts);
    whatever_may_be_an_address_is_flagged(&facts);
}

fn typed_reads_name_each_step(facts: &Facts) {
    for (definition, expected) in [
        ("vfs_read count:x64", "values"),
        ("vfs_read *pos", "values *loff_t"),
        // The source says `__user` of these, which gcc does not record.
        ("vfs_write buf:string", "values user"),
        ("vfs_write *buf", "values *const char user"),
        ("do_sys_openat2 filename:string", "values user"),
        ("getname_flags filename:string", "values user"),
        ("getname_kernel filename:string", "values *char strings"),
        ("d_path%return $retval:string", "values strings"),
        ("tracepoint:sched:sched_switch next_comm", "values strings"),
        (
            "tracepoint:task:task_rename newcomm[12]",
            "values strings user",
        ),
        (
            "tracepoint:tcp:tcp_probe saddr:string",
            "values user strings",
        ),
        (
            "getname_kernel ((u8 *)filename):string",
            "values char:u8 *char strings",
        ),
        ("tracepoint:printk:console msg", "values user strings"),
        (
            "psi_group_change ((unsigned long *)group->avg)[17]",
            "values psi_group.avg",
        ),
        ("vfs_read buf:ustring", "values user"),
        ("vfs_read buf:string@user", "values user"),
        ("vfs_read &file->f_pos", "values file.f_pos"),
        (
            "vfs_read file->f_inode->i_uid",
            "values file.f_inode inode.i_uid ~kuid_t.val",
        ),
        (
            "vfs_read file->f_path.dentry->d_name.name:string",
            "values file.f_path path.dentry dentry.d_name qstr.name strings",
        ),
        (
            "vfs_read init_task.comm[3]",
            "@init_task ~task_struct.comm strings",
        ),
        (
            "vfs_read init_task.real_parent->pid",
            "@init_task ~task_struct.real_parent task_struct.pid",
        ),
        (
            "tcp_connect ((const struct sock *)sk)->sk_mark",
            "values sock.sk_mark",
        ),
        ("__x64_sys_openat filename:string", "values user"),
        (
            "__x64_sys_connect uservaddr->sa_family",
            "values user sockaddr.sa_family",
        ),
        (
            "tracepoint:sched:sched_process_exec filename",
            "values strings",
        ),
        (
            "tracepoint:sched:sched_process_exec filename:ustring",
            "values strings",
        ),
        ("do_sys_open regs", "container"),
    ] {
        assert_eq!(facts.uses(definition).join(" "), expected, "{definition}");
    }
}

fn reads_that_types_do_not_confine_are_raw(facts: &Facts) {
    let at_read = [
        "%di",
        "$arg1",
        "$stack",
        "$stack3",
        "+8(file)",
        "@0x1000",
        "\\4096:string",
        "@init_task+8",
        "@_text",
        "file[1].f_mode",
        "buf[0]",
        "init_task.comm[16]",
        "((char *)init_task.comm)[16]",
        "init_task.comm[-1]",
        "init_task.comm:u8[17]",
        "init_task.comm:u64",
        "count:u32",
        "file->f_mode:u64",
        "file->f_mode:u32[2]",
        "file->f_mode:symbol",
        "file:char",
        "file:u8[8]",
        "file:b4@4/8",
        "*file:u64",
        "file:string",
        "count:string",
        "*file:string",
        "&init_task.comm[7]:string",
        "(char *)&init_task.comm[7]:string",
        "init_task.tasks:ipv6",
        "((struct file *)%di)->f_mode",
    ];
    for value in at_read {
        let uses = facts.uses(&format!("vfs_read {value}"));
        assert!(uses.contains(&"raw".into()), "{value} needs only {uses:?}");
    }
}

fn casts_and_overlaps_are_named(facts: &Facts) {
    for (definition, expected) in [
        (
            "tcp_connect ((struct tcp_sock *)sk)->snd_cwnd",
            "sock:tcp_sock",
        ),
        (
            "tcp_connect *(struct tcp_sock **)sk",
            "sock:struct tcp_sock **",
        ),
        (
            "tcp_v4_rcv ((struct tcp_skb_cb *)skb->cb)->seq",
            "sk_buff.cb:tcp_skb_cb",
        ),
        (
            "tcp_v4_rcv ((struct tcp_skb_cb *)&skb->cb[24])->seq",
            "char:tcp_skb_cb",
        ),
        (
            "vfs_read ((struct socket *)file->private_data)->type",
            "file.private_data:socket",
        ),
        (
            "handle_mm_fault *(unsigned long *)address",
            "unsigned long:unsigned long",
        ),
        (
            "tcp_connect sk->__sk_common.skc_addrpair",
            "~sock_common.skc_daddr",
        ),
        ("vfs_read init_cred.uid.val", "~cred.uid"),
    ] {
        let uses = facts.uses(definition);
        assert!(
            uses.contains(&expected.into()),
            "{definition} needs only {uses:?}"
        );
    }
}

fn whatever_may_be_an_address_is_flagged(facts: &Facts) {
    use AddressRisk::{AmongBytes, IfFarBelowZero, IfInKernelRange, None, Part, Pointer};
    let among = |before, after| AmongBytes { before, after };
    for (definition, expected) in [
        ("vfs_read file->f_inode->i_sb->s_uuid.b", among(0, 0)),
        ("vfs_read file->f_inode->i_sb->s_uuid.b[3]", among(3, 7)),
        ("vfs_read *&file->f_inode->i_sb->s_uuid.b[14]", among(7, 1)),
        ("vfs_read *(u32 *)init_task.comm", among(0, 7)),
        ("vfs_read file", Pointer),
        ("vfs_read file:s64", Pointer),
        ("vfs_read file:be", Pointer),
        ("vfs_read &file->f_pos", Pointer),
        ("tcp_v4_rcv skb->dev_scratch", Pointer),
        ("tcp_v4_rcv skb->_nfct", IfInKernelRange),
        ("mutex_unlock lock->owner", IfInKernelRange),
        ("vfs_read file->f_mode:u64", IfInKernelRange),
        ("vfs_read %di", IfInKernelRange),
        ("tracepoint:raw_syscalls:sys_enter args", IfInKernelRange),
        ("arch_atomic64_try_cmpxchg new", IfFarBelowZero),
        ("vfs_read file:u32", Part),
        ("vfs_read file:b8@16/32", Part),
        ("vfs_read file:string", Part),
        ("tcp_v4_rcv skb->_nfct:u32", Part),
        ("vfs_read file->f_inode->i_dir_seq", Part),
        ("vfs_read *&file->f_inode->i_dir_seq", Part),
        ("tcp_v4_rcv skb->cb", Part),
        ("tcp_v4_rcv skb->cb[9]", Part),
        ("tcp_v4_rcv *(u32 *)skb", Part),
        ("tcp_v4_rcv *(u32 *)&skb->head", Part),
        ("tcp_v4_rcv ((struct iphdr *)skb)->id", Part),
        ("vfs_read init_task.tasks:ipv6", Part),
        ("vfs_read *pos", None),
        ("tcp_v4_rcv skb->pkt_type", None),
        ("tcp_v4_rcv ((struct tcp_skb_cb *)skb->cb)->seq", None),
        ("tcp_connect sk->__sk_common.skc_daddr", None),
        ("vfs_read file->f_path.dentry->d_name.len", None),
    ] {
        assert_eq!(facts.value(definition).address, expected, "{definition}");
    }
}
