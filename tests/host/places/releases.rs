//! The oldest, the newest and the real-time kernel, whose files are laid out in other ways.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;

use probebox_tests::listing::{anchor, funcs};
use probebox_tests::symbols::readelf;
use probebox_tests::{Kernel, probebox, sh, text};
use tempfile::TempDir;

fn functions_are_where_readelf_has_them(name: &str) {
    let kernel = Kernel::get(name);
    let find = |root: &str, place| funcs(&["--root", root, place]);
    let addresses = |file: &str, prefix| {
        let symbols = readelf(file)
            .into_iter()
            .filter(|it| it.name.starts_with(prefix));
        Vec::from_iter(BTreeSet::from_iter(
            symbols.map(|it| (it.section, it.address)),
        ))
    };
    let listed = |root: &str, place| {
        let sites = find(root, place).into_iter();
        let mut all: Vec<_> = sites.map(|it| (it.section, it.address.unwrap())).collect();
        all.sort();
        all
    };
    // On the newer kernels, several of these are aliases.
    assert_eq!(
        listed(&kernel.root, "cpu_show_*"),
        addresses(&kernel.vmlinux(), "cpu_show_")
    );

    // Without the debug package, a module still has its own symbols.
    let bare = TempDir::new().unwrap();
    std::fs::create_dir(bare.path().join("usr")).unwrap();
    std::fs::create_dir(bare.path().join("usr/lib")).unwrap();
    symlink(
        format!("{}/lib/modules", kernel.root),
        bare.path().join("usr/lib/modules"),
    )
    .unwrap();
    let expected = addresses(&kernel.debug_module("nf_conntrack"), "nf_ct");
    for root in [&kernel.root, text(bare.path())] {
        assert_eq!(listed(root, "nf_conntrack:nf_ct*"), expected, "{root}");
    }

    let lines = probebox(["lines", "--json", "--root", &kernel.root, "vfs_read"]).succeeds();
    assert_eq!(lines.json("line")[0]["file"], "fs/read_write.c", "{lines}");
    let both = format!(
        "nm {} | awk '/ (_text|vfs_read)$/ {{ print $1 }}'",
        kernel.vmlinux()
    );
    let both: Vec<_> = sh(&both)
        .lines()
        .map(probebox_tests::symbols::hex)
        .collect();
    let plan = kernel.plan(["--json", "trace", "vfs_read"]).succeeds();
    assert_eq!(
        anchor(&plan.json("site")[0]),
        ("_text".into(), both[1] - both[0]),
        "{plan}"
    );
}

#[test]
fn functions_are_found_and_placed_on_the_oldest_kernel() {
    functions_are_where_readelf_has_them("5.10");
}

#[test]
fn functions_are_found_and_placed_on_the_newest_kernel() {
    functions_are_where_readelf_has_them("newest");
}

mod slow {
    #[test]
    fn functions_are_found_and_placed_on_the_real_time_kernel() {
        super::functions_are_where_readelf_has_them("rt");
    }
}
