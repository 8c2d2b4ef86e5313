//! Reading and testing values, by the parameters of `read.toml` and `filter.toml`.

use probebox::{Probe, Result, Site, parameter};

/// A probe that reads `--read` and obeys `--filter`.
pub fn probe(sites: &[Site]) -> Result<Probe> {
    filtered(Probe::on(sites).read_all(&parameter::<Vec<String>>("read")?))
}

/// Makes a probe obey `--filter`.
pub fn filtered(probe: Probe) -> Result<Probe> {
    let conditions: Vec<String> = parameter("filter")?;
    Ok(conditions
        .iter()
        .fold(probe, |probe, text| probe.filter(text)))
}

/// The field that reading `[NAME=]EXPR[:TYPE]` gives.
pub fn field_name(value: &str) -> &str {
    let name = match (value.split_once('='), value.rsplit_once(':')) {
        (Some((name, _)), _) => name,
        // A colon inside a cast comes after a module's name.
        (None, Some((expression, display))) if !display.contains(')') => expression,
        _ => value,
    };
    name.trim()
}

#[cfg(test)]
mod tests {
    use super::field_name;

    #[test]
    fn a_field_is_named_by_its_name_or_else_its_expression() {
        assert_eq!(field_name("count"), "count");
        assert_eq!(field_name("skb->len:x32"), "skb->len");
        assert_eq!(field_name("name=file->name:string"), "name");
        assert_eq!(field_name("((m:struct s *)p)->x"), "((m:struct s *)p)->x");
    }
}
