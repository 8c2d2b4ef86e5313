//! The Rust view of `wit/`, and the way between its types and `probebox_output`'s.

use probebox::tracing::{output, probes, types};
use probebox_output::{Bucket, Group, Role, Value};

wasmtime::component::bindgen!({
    path: "../../wit",
    world: "recipe",
    imports: { default: trappable },
    additional_derives: [PartialEq, serde::Serialize, serde::Deserialize],
    with: {
        "probebox:tracing/symbols.query": crate::worker::imports::symbols::ChargedQuery,
        "probebox:tracing/probes.request": crate::worker::imports::probes::ChargedRequest,
        "probebox:tracing/output.table": crate::worker::imports::output::ChargedTable,
    },
});

/// Converts each item. The types have one size, so the list's memory and the strings are reused.
pub fn each<A: Into<B>, B>(items: Vec<A>) -> Vec<B> {
    items.into_iter().map(A::into).collect()
}

macro_rules! same_variants {
    ($from:ty => $to:ty: $($variant:ident $(($inner:ident))?),*) => {
        impl From<$from> for $to {
            fn from(value: $from) -> Self {
                type Other = $from;
                match value {
                    $(Other::$variant $(($inner))? => Self::$variant $(($inner))?),*
                }
            }
        }
    };
}
same_variants!(Value => types::Value: Null, Boolean(x), Signed(x), Unsigned(x), Hex(x), Real(x), Text(x));
same_variants!(types::Value => Value: Null, Boolean(x), Signed(x), Unsigned(x), Hex(x), Real(x), Text(x));
same_variants!(output::Role => Role: Key, Sum, Min, Max, Derived);

impl From<types::Bucket> for Bucket {
    fn from(types::Bucket { low, count }: types::Bucket) -> Self {
        Self { low, count }
    }
}

impl From<Group> for probes::Group {
    fn from(group: Group) -> Self {
        let bucket = |Bucket { low, count }| types::Bucket { low, count };
        Self {
            key: each(group.key),
            count: group.count,
            sum: group.sum,
            min: group.min,
            max: group.max,
            buckets: group.buckets.into_iter().map(bucket).collect(),
        }
    }
}
