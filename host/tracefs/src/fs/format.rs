//! The layout of an event's records, from its `format` file.

use anyhow::{Context, Result};

#[derive(Clone, Debug)]
pub(crate) struct EventFormat {
    /// The first two bytes of each of its records.
    pub id: u16,
    fields: Vec<(String, RecordField)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RecordField {
    pub offset: usize,
    pub size: usize,
    pub signed: bool,
    pub storage: FieldStorage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FieldStorage {
    Inline,
    /// The field is a locator, counted from the record's start.
    Dynamic,
    /// The field is a locator, counted from its own end.
    Relative,
}

impl EventFormat {
    pub fn parse(text: &str) -> Result<Self> {
        let id = text
            .lines()
            .find_map(|line| line.strip_prefix("ID: ")?.parse().ok());
        Ok(Self {
            id: id.context("an event's format has no ID")?,
            fields: text.lines().filter_map(parse_field).collect(),
        })
    }

    pub fn field(&self, name: &str) -> Result<RecordField> {
        let found = self.fields.iter().find(|(known, _)| known == name);
        Ok(found
            .with_context(|| format!("the event has no field `{name}`"))?
            .1)
    }
}

fn parse_field(line: &str) -> Option<(String, RecordField)> {
    let mut parts = line.trim().strip_prefix("field:")?.split(';');
    let declaration = parts.next()?;
    let mut number = |key: &str| {
        parts
            .next()?
            .trim()
            .strip_prefix(key)?
            .parse::<usize>()
            .ok()
    };
    let field = RecordField {
        offset: number("offset:")?,
        size: number("size:")?,
        signed: number("signed:")? != 0,
        storage: match declaration.split(' ').next()? {
            "__data_loc" => FieldStorage::Dynamic,
            "__rel_loc" => FieldStorage::Relative,
            _ => FieldStorage::Inline,
        },
    };
    // An array's length can be any expression, spaces included.
    let named = if declaration.ends_with(']') {
        declaration.split('[').next()?
    } else {
        declaration
    };
    Some((named.rsplit([' ', '*']).next()?.into(), field))
}

impl RecordField {
    #[inline]
    pub fn bytes(self, record: &[u8]) -> Option<&[u8]> {
        let end = self.offset + self.size;
        match self.storage {
            FieldStorage::Inline => record.get(self.offset..end),
            FieldStorage::Dynamic => DataLoc::at(record, self.offset)?.bytes(record),
            FieldStorage::Relative => DataLoc::at(record, self.offset)?.bytes(record.get(end..)?),
        }
    }

    pub fn integer(self, record: &[u8]) -> Option<u64> {
        integer(self.bytes(record)?)
    }
}

/// Where a record keeps something of variable length.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DataLoc {
    pub offset: usize,
    pub length: usize,
}

impl DataLoc {
    pub fn at(record: &[u8], at: usize) -> Option<Self> {
        let word = integer(record.get(at..at + 4)?)? as usize;
        Some(Self {
            offset: word & 0xffff,
            length: word >> 16,
        })
    }

    pub fn bytes(self, record: &[u8]) -> Option<&[u8]> {
        record.get(self.offset..self.offset + self.length)
    }
}

/// An unsigned integer of 1, 2, 4 or 8 bytes.
#[inline]
pub(crate) fn integer(bytes: &[u8]) -> Option<u64> {
    Some(match *bytes {
        [a] => a.into(),
        [a, b] => u16::from_ne_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_ne_bytes([a, b, c, d]).into(),
        _ => u64::from_ne_bytes(bytes.try_into().ok()?),
    })
}

pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_found_however_they_are_declared() {
        let format = EventFormat::parse(
            "name: x\nID: 77\nformat:\n\
             \tfield:__u8 saddr[sizeof(struct sockaddr_in6)];\toffset:8;\tsize:28;\tsigned:0;\n\
             \tfield:__data_loc char[] name;\toffset:36;\tsize:4;\tsigned:1;\n\
             \tfield:const char *file;\toffset:40;\tsize:8;\tsigned:0;\n",
        )
        .unwrap();
        assert_eq!(format.id, 77);
        assert_eq!(format.field("saddr").unwrap().size, 28);
        assert_eq!(format.field("name").unwrap().storage, FieldStorage::Dynamic);
        assert_eq!(format.field("file").unwrap().offset, 40);
    }
}
