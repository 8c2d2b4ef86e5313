#![no_main]

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use probebox_debuginfo::{Query, Target, TargetOptions};

/// Reads a file as a program, as a kernel and as a module.
fn read(bytes: &[u8]) {
    let root = std::env::temp_dir().join(format!("probebox-fuzz-{}", std::process::id()));
    fs::create_dir_all(root.join("lib/modules/0")).unwrap();
    let path = root.join("input.ko");
    fs::write(&path, bytes).unwrap();

    let nothing = Box::new(|_: &Path| Err(ErrorKind::NotFound.into()));
    let program = Target::program("/input", File::open(&path).unwrap(), nothing);
    let kernel = |vmlinux, modules| {
        Target::open(TargetOptions {
            root: Some(root.clone()),
            vmlinux,
            modules,
            ..TargetOptions::default()
        })
    };
    let module = kernel(None, vec![path.clone()]);
    for target in [program, module, kernel(Some(path), Vec::new())] {
        target.iter().for_each(examine);
    }
    // The next input needs a new file, since this one stays mapped.
    fs::remove_dir_all(root).unwrap();
}

fn examine(target: &Target) {
    let _ = (target.libraries(), target.members(None, "item"));
    for place in ["*", "*%return", "*:2", "*+4", "f", "elf.c:20"] {
        let mut query = Query::new(place.parse().unwrap());
        (query.inlines, query.callees) = (true, (place == "f").into());
        for site in target.sites(&query).unwrap_or_default().sites {
            let _ = (target.variables(&site), target.sources(&[&site]));
            let _ = target.unwind_offset(site.address);
            for value in ["$vars", "$retval", "item->next->label[1]", "@variable.bits"] {
                let _ = target.values(&site, &value.parse().unwrap());
            }
        }
    }
    let _ = target.lines(&Query::new("*".parse().unwrap()));
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| read(bytes));
