//! Selecting sites, by the parameters of `places.toml`.

use probebox::{Error, Query, Result, Site, parameter, parse_definition};

/// A search at one place, narrowed by the selectors.
pub fn query(place: &str) -> Result<Query> {
    type Narrow = fn(Query, &str) -> Query;
    let selectors: [(&str, Narrow); 5] = [
        ("exclude", Query::exclude),
        ("file", Query::in_file),
        ("section", Query::in_section),
        ("regex", Query::matching),
        ("taking", Query::taking),
    ];
    let mut query = Query::new(place);
    for (name, narrow) in selectors {
        for text in parameter::<Vec<String>>(name)? {
            query = narrow(query, &text);
        }
    }
    Ok(if parameter("inlines")? {
        query.with_inlines()
    } else {
        query
    })
}

/// The sites at the places in the parameter `place`. `adjust` sees every search first.
///
/// Places may overlap, since a probe drops duplicates.
pub fn sites(adjust: impl Fn(Query) -> Query) -> Result<Vec<Site>> {
    Ok(places(adjust)?
        .into_iter()
        .flat_map(|(_, sites)| sites)
        .collect())
}

/// The same, with each place's sites beside it.
pub(crate) fn places(adjust: impl Fn(Query) -> Query) -> Result<Vec<(String, Vec<Site>)>> {
    let mut places = Vec::new();
    for text in parameter::<Vec<String>>("place")? {
        let definition = parse_definition(&text)?;
        if let Some(value) = definition.values.first() {
            let message = format!("`{text}`: this recipe takes a place alone, without `{value}`");
            return Err(
                Error::invalid(message).help("its --help lists the options that take values")
            );
        }
        let sites = adjust(query(&definition.place)?).sites()?;
        places.push((definition.place, sites));
    }
    Ok(places)
}

/// Drops the `.cold` fragments, which are jumped to and never called, so that they have no return.
/// If that is all there is, they stay, for the host to say why they cannot be probed.
pub fn without_cold_fragments(mut sites: Vec<Site>) -> Vec<Site> {
    if sites.iter().any(|site| site.kind != "cold") {
        sites.retain(|site| site.kind != "cold");
    }
    sites
}
