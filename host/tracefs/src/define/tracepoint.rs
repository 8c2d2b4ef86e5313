//! Reading a tracepoint's own fields, which needs no definition.

use anyhow::Result;

use crate::define::fetch;
use crate::define::filter;
use crate::fs::format::{Field, Format, Storage};
use crate::fs::names;
use crate::read::hit::Layout;
use probebox_probe::{Base, FetchType, Probe, Read};

/// Where the probe's values are, and its filter in the kernel's terms.
pub(crate) fn resolve(probe: &Probe, format: &Format) -> Result<(Layout, Option<String>)> {
    let fields = probe
        .reads
        .iter()
        .map(|read| Ok((field(read, format)?, read.shape)));
    let layout = Layout::Fields(fields.collect::<Result<_>>()?);
    Ok((
        layout,
        filter::text(probe, &|index| whole_field(&probe.reads[index], format)),
    ))
}

fn field(read: &Read, format: &Format) -> Result<Option<Field>> {
    let Base::Field { name, offset } = &read.base else {
        return Ok(None);
    };
    let (field, skip) = (format.field(name)?, usize::from(*offset));
    anyhow::ensure!(
        skip == 0 || (field.storage == Storage::Inline && skip < field.size),
        "the field `{name}` has no byte {skip}"
    );
    Ok(Some(Field {
        offset: field.offset + skip,
        size: field.size - skip,
        ..field
    }))
}

/// The kernel compares a field by its declared type, so it may test only a read that is just that.
fn whole_field(read: &Read, format: &Format) -> Option<String> {
    let Base::Field { name, offset: 0 } = &read.base else {
        return None;
    };
    let field = format.field(name).ok()?;
    let is_whole = match read.shape {
        FetchType::Scalar { signed, .. } => {
            field.size == fetch::size(read.shape) && field.signed == signed
        }
        FetchType::String { .. } => true,
        FetchType::Bits { .. } | FetchType::Array { .. } => false,
    };
    is_whole.then(|| names::field(name).ok().map(String::from))?
}
