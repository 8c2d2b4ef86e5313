//! What someone who is used to bpftrace or perf types first, and the help that it gets.

use probebox_tests::{Kernel, probebox};

#[test]
fn another_tracers_spelling_is_answered_with_ours() {
    let [kernel, _] = Kernel::both();
    for (args, help) in [
        (&["count", "kretprobe:vfs_read"][..], "FUNC%return"),
        (&["count", "skb:kfree_skb"], "tracepoint:skb:"),
        (&["count", "sys_openat"], "`__x64_sys_openat`"),
        (&["trace", "vfs_read%return retval"], "`$retval`"),
        (&["count", "--by", "comm", "vfs_read"], "`$comm`"),
        (&["trace", "vfs_read arg2"], "probebox vars"),
        (&["trace", "vfs_read str(buf)"], ":string"),
        (&["-c", "true", "count", "usleep"], "libc:FUNC"),
        (
            &["drops", "-f", "reason ~ 'NO_SOCK*'"],
            "`SKB_DROP_REASON_NO_SOCKET`",
        ),
        (
            &["drops", "-f", "reason == NO_SOCKET"],
            "`SKB_DROP_REASON_NO_SOCKET`",
        ),
    ] {
        let plan = probebox(["plan", "--root", &kernel.root])
            .args(args)
            .output();
        assert!(!plan.said(&[help]).status.success());
    }
    probebox(["drops"]).fails(2, &["probebox run drops"]);
}
