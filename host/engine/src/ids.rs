//! The numbers by which a run knows things. Recipes and recordings hold them as plain integers.

use cranelift_entity::entity_impl;
use serde::{Deserialize, Serialize};

/// A site that a recipe's search has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct SiteId(pub u32);

/// A request that was granted, which the recipe calls a probe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct RequestId(pub u32);

/// One request at one site.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct AttachmentId(pub u32);

entity_impl!(SiteId);
entity_impl!(RequestId);
entity_impl!(AttachmentId);
