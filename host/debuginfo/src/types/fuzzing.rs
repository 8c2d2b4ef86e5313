//! Entry points for `tests/fuzz`.

use std::sync::LazyLock;

use super::{Btf, Tag};

const WORD: u8 = 8;
const IDS: u32 = 48;

/// Decodes BTF as a kernel's, and as a module's, and asks all about its types.
pub fn btf(bytes: &[u8]) {
    static KERNEL: LazyLock<Btf> = LazyLock::new(|| {
        // A header, one `const void`, and the empty string.
        let words = [0x0001_eb9f, 24, 0, 12, 12, 1, 0, 10 << 24, 0, 0];
        let bytes = words.map(u32::to_le_bytes).concat();
        Btf::parse("kernel".into(), bytes.into(), None).expect("it is valid")
    });
    for base in [None, Some(&*KERNEL)] {
        if let Ok(btf) = Btf::parse("fuzz".into(), bytes.to_vec().into(), base) {
            examine(&btf);
        }
    }
}

fn examine(btf: &Btf) {
    for name in btf.type_names(Tag::Struct).into_iter().chain(["f"]) {
        let _ = (
            btf.types(Tag::Struct, name),
            btf.variable(name),
            btf.signature(name),
        );
    }
    for ty in (0..IDS).map(|id| btf.ty(id)) {
        let _ = (ty.name(), ty.size(WORD), ty.members(), ty.cases());
        let _ = ty.is_plain(WORD);
        let _ = ty.survey(32..96, "", WORD, &mut Default::default());
    }
}
