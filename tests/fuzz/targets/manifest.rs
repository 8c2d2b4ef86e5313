#![no_main]

use probebox_policy::{Capability, Policy, Recipe, embed_manifest};

const EMPTY_COMPONENT: &[u8] = b"\0asm\x0d\0\x01\0";

/// Does what `inspect` does with a file.
fn inspect(file: &[u8]) {
    let Ok(recipe) = Recipe::from_bytes(file) else {
        return;
    };
    for need in &recipe.manifest.needs {
        let _ = need.in_words();
        assert_eq!(
            need.to_string().parse::<Capability>().as_ref().ok(),
            Some(need)
        );
    }
    if let Ok(grants) = Policy::default().grants(&recipe, &recipe.manifest.optional) {
        let _ = (grants.admit(), grants.list());
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    inspect(&[EMPTY_COMPONENT, bytes].concat());
    if let Ok(file) = embed_manifest(EMPTY_COMPONENT, &String::from_utf8_lossy(bytes)) {
        inspect(&file);
    }
});
