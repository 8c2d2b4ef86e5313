//! A value in a process's memory is right, and null only if it could not be read.

use std::ptr;

use super::*;

#[test]
fn numbers_in_user_memory() {
    let definition = "__x64_sys_connect family=uservaddr->sa_family";
    let run = run(&format!("-p {} trace", std::process::id()))
        .args([definition])
        .spawn()
        .armed();
    let addresses = [2u16, 0, 10].map(|family| [family, 0, 0, 0, 1, 1, 1, 1]);
    let unmapped = ptr::without_provenance(4096);
    for address in addresses.iter().map(|it| it.as_ptr()).chain([unmapped]) {
        // SAFETY: the kernel checks the pointer, and fails at the descriptor before it comes to that.
        unsafe { libc::connect(-1, address.cast(), 16) };
    }
    let output = run.stop();
    let families = output
        .json("event")
        .into_iter()
        .map(|it| it["values"]["family"].as_u64());
    assert_eq!(
        Vec::from_iter(families),
        [Some(2), Some(0), Some(10), None],
        "{output}"
    );
    assert_eq!(account(&output), [4, 0, 0], "{output}");
}
