//! What tracefs says about events.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};

use super::TraceField;

/// The fields in an event's `format` file, if there is such an event.
pub(super) fn read(path: &Path) -> Result<Option<Vec<TraceField>>> {
    let text = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.with_context(|| format!("cannot read {}", path.display()))?,
    };
    parse(&String::from_utf8_lossy(&text))
        .map(Some)
        .with_context(|| format!("cannot understand {}", path.display()))
}

fn parse(text: &str) -> Result<Vec<TraceField>> {
    let lines = text
        .lines()
        .take_while(|line| !line.starts_with("print fmt:"));
    let lines = lines.filter_map(|line| line.trim().strip_prefix("field:"));
    let mut fields = lines
        .map(|line| field(line).with_context(|| format!("`{line}` is no field")))
        .collect::<Result<Vec<_>>>()?;
    fields.retain(|field| !field.name.starts_with("common_"));
    Ok(fields)
}

/// Such as `__u8 addr[sizeof(struct in6_addr)]; offset:8; size:16; signed:0;`.
fn field(line: &str) -> Option<TraceField> {
    let (declaration, facts) = line.split_once(';')?;
    let fact = |key: &str| {
        facts
            .split(';')
            .find_map(|fact| fact.trim().strip_prefix(key)?.parse::<u16>().ok())
    };
    let count_at = declaration.find('[').filter(|_| declaration.ends_with(']'));
    let (declaration, count) = declaration.split_at(count_at.unwrap_or(declaration.len()));
    let (ty, name) = declaration.split_at(declaration.rfind([' ', '*'])? + 1);
    let (bytes, signed) = (fact("size:")?, fact("signed:")? != 0);
    let declared = format!("{}{count}", ty.trim());
    Some(TraceField::new(name, &declared, bytes, signed))
}

/// The groups and names in a list of dynamic events, whose lines start as `p:GROUP/NAME` does.
pub(super) fn probes(list: &str) -> impl Iterator<Item = (&str, &str)> {
    list.lines().filter_map(|line| {
        let (_, event) = line.split_whitespace().next()?.split_once(':')?;
        event.split_once('/')
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn declarations_are_split_into_names_and_types() {
        let text = "name: x\nID: 1\nformat:\n\
            \tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n\n\
            \tfield:const char * path;\toffset:8;\tsize:8;\tsigned:0;\n\
            \tfield:__data_loc char[] name;\toffset:16;\tsize:4;\tsigned:1;\n\
            \tfield:__u8 to[sizeof(struct in6_addr)];\toffset:20;\tsize:16;\tsigned:0;\n\n\
            print fmt: \"x\n field:no\"\n";
        let expected = [
            TraceField::new("path", "const char *", 8, false),
            TraceField::new("name", "__data_loc char[]", 4, true),
            TraceField::new("to", "__u8[sizeof(struct in6_addr)]", 16, false),
        ];
        assert_eq!(parse(text).unwrap(), expected);
    }

    #[test]
    fn a_field_without_a_size_is_an_error() {
        assert!(parse("\tfield:int a;\toffset:8;\n").is_err());
    }
}
