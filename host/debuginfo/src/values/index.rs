//! Takes an item of an array.

use anyhow::{Result, bail};
use probebox_diagnostic::invalid;

use super::check::TypeChecker;
use super::object::Object;
use crate::types::{Dimensions, Flattened, Node, TypeName};

impl<'a> TypeChecker<'_, 'a> {
    pub fn index(&mut self, object: Object<'a>, index: i64) -> Result<Object<'a>> {
        object.must_be_an_item()?;
        let dimensions = object.dimensions;
        let (start, item) = match object.ty.peel()?.node {
            Node::Array { item, count } => {
                let mut array = object;
                array.overlaps.buffer = array.buffer(self.word())?;
                if u64::try_from(index).is_ok_and(|index| index < count) {
                    self.note_characters(&array, &item)?;
                } else {
                    self.raw("an index outside a declared array");
                    array.stray();
                }
                (array, item)
            }
            Node::Pointer(item) => {
                self.raw("an index on a pointer");
                (self.dereference(object)?, item)
            }
            _ => bail!(object.ty.misuse("is neither an array nor a pointer")?),
        };
        let Some(step) = self.complete(&item)?.ty.size(self.word())? else {
            let name = item.name()?;
            bail!(invalid(format!("the size of {name} is not known")));
        };
        let Some(Ok(offset)) = index.checked_mul(step as i64).map(i32::try_from) else {
            bail!(invalid(format!("item {index} is more than 2 GiB away")));
        };
        Ok(Object {
            dimensions,
            ..start.part(item, i64::from(offset) * 8)
        })
    }

    /// An array with all of its dimensions as one, if `to` is a pointer to its items.
    pub fn as_flat_array(&self, array: &Object<'a>, to: &TypeName) -> Result<Option<Object<'a>>> {
        let mut wanted = to.clone();
        let (Some(pointers), Some(bytes)) =
            (to.pointers.checked_sub(1), array.ty.size(self.word())?)
        else {
            return Ok(None);
        };
        wanted.pointers = pointers;
        array.must_be_an_item()?;
        let (mut item, mut is_array) = (array.ty.clone(), false);
        // `size` has seen that this ends.
        while let Node::Array { item: inner, .. } = item.peel()?.node {
            (item, is_array) = (inner, true);
        }
        let step = item.size(self.word())?;
        Ok(match step.and_then(|step| bytes.checked_div(step)) {
            Some(count) if is_array && item.is(&wanted)? => Some(Object {
                ty: item.array(count),
                dimensions: Dimensions::AsTyped,
                ..array.clone()
            }),
            _ => None,
        })
    }
}

impl Object<'_> {
    /// Fails for what an index took from an array that BTF may have flattened, and so may be a row.
    pub fn must_be_an_item(&self) -> Result<()> {
        let has = match self.dimensions {
            _ if self.is_member => return Ok(()),
            Dimensions::AsTyped => return Ok(()),
            Dimensions::Unknown => "may have",
            Dimensions::Several => "has",
        };
        let name = self.member.as_ref().map_or("it", |(_, field)| field);
        let error = invalid(format!(
            "`{name}` {has} several dimensions, and BTF does not keep them"
        ))
        .help(format!(
            "install the debug package, or count through all items, as in `(({})p->{name})[N]`",
            self.ty.clone().pointer().name()?
        ));
        Err(anyhow::Error::msg(Flattened).context(error))
    }
}
