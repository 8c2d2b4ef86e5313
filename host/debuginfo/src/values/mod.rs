//! Reading values: from an expression at a site to a typed fetch, and the facts that a policy needs about it.

mod expression;
mod spec;
mod value;
mod view;

pub use spec::{ValueSpec, split_definition};
pub use value::{Access, AddressRisk, Base, Format, Hop, Member, Shape, Use, Value, Variable};

fn invalid(message: String) -> anyhow::Error {
    anyhow::anyhow!(message)
}
