//! A way around a fault of componentize-qjs 0.5: it gives a borrowed handle back only after its
//! call has returned, which is a trap.
//!
//! To core WebAssembly a borrowed handle and an owned one are the same, and so is dropping them.
//! So it is told that `events` owns its batch, the helper drops that in time, and the component's
//! type is then put right.

use std::path::Path;

use anyhow::Result;
use wasmparser::{ComponentDefinedType, ComponentType, Parser, Payload};

use crate::files;

/// How the binary format begins a `borrow` type. An `own` type differs only in this byte.
const BORROW: u8 = 0x68;

pub fn write_wit_with_owned_batch(folder: &Path) -> Result<()> {
    files::under("wit/").try_for_each(|(name, content)| {
        let owned = str::from_utf8(content)?.replace("borrow<batch>", "batch");
        files::write(&folder.join(name), owned.as_bytes())
    })
}

/// The imports' handle types lie within instance types, so any other is that of `events`.
pub fn borrow_batch_again(file: &Path) -> Result<()> {
    let owning = files::read(file)?;
    let mut borrowing = owning.clone();
    for payload in Parser::new(0).parse_all(&owning) {
        let Payload::ComponentTypeSection(types) = payload? else {
            continue;
        };
        for entry in types.into_iter_with_offsets() {
            if let (offset, ComponentType::Defined(ComponentDefinedType::Own(_))) = entry? {
                borrowing[offset] = BORROW;
            }
        }
    }
    files::write(file, &borrowing)
}
