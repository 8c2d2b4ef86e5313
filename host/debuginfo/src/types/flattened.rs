//! Which of BTF's arrays may have had several dimensions.
//!
//! pahole writes `T[6][3]` as `T[18]`, and leaves no trace of that. So the kernel's own members of
//! that sort are listed, and any other array whose count is a product is in doubt.

use std::fmt;
use std::sync::LazyLock;

use anyhow::Result;
use foldhash::HashSet;

use super::{Node, Type};

/// `STRUCT.MEMBER` on each line, from Linux 5.10 to 7.3. A slow test holds it to the tested kernels' DWARF.
static LISTED: LazyLock<HashSet<(&str, &str)>> = LazyLock::new(|| {
    let lines = include_str!("multidimensional.txt").lines();
    lines.filter_map(|line| line.split_once('.')).collect()
});

/// Marks the error of an index whose meaning only DWARF can tell.
#[derive(Debug)]
pub(crate) struct Flattened;

impl fmt::Display for Flattened {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("BTF flattens arrays")
    }
}

/// How many dimensions the source gives an array that its type shows with one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Dimensions {
    #[default]
    AsTyped,
    Unknown,
    Several,
}

impl Type<'_> {
    /// The dimensions of a member of this record, which goes by the name `owner`.
    pub fn dimensions_of(&self, owner: &str, member: &str, ty: &Type) -> Result<Dimensions> {
        let (&Type::Btf(btf, id), Node::Array { count, .. }) = (self, ty.peel()?.node) else {
            return Ok(Dimensions::AsTyped);
        };
        let is_product = || (2..=count.isqrt()).any(|factor| count % factor == 0);
        Ok(if LISTED.contains(&(owner, member)) {
            Dimensions::Several
        } else if btf.is_modules(id) && (count == 0 || is_product()) {
            Dimensions::Unknown
        } else {
            Dimensions::AsTyped
        })
    }
}
