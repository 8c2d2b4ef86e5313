//! Telling apart the points of one function: its entry, its return, a line or an offset.

use std::collections::BTreeMap;

use probebox::{Result, Site, Value};

use crate::places::places;

/// The sites at the places in the parameter `place`, and what to call them.
pub struct Points {
    pub sites: Vec<Site>,
    /// By site. Empty if no function is probed at several points.
    names: BTreeMap<i64, String>,
}

impl Points {
    pub fn from_parameter() -> Result<Self> {
        let (mut sites, mut names) = (Vec::new(), BTreeMap::new());
        let (mut first_names, mut has_several) = (BTreeMap::new(), false);
        for (place, found) in places(|query| query)? {
            for site in found {
                let name = match site.kind.as_str() {
                    _ if site.returns => format!("{}%return", site.function),
                    "line" | "offset" if place.contains(&site.function) => place.clone(),
                    "line" | "offset" => format!("{} at {place}", site.function),
                    _ => site.function.clone(),
                };
                let first = first_names.entry(site.function.clone());
                has_several |= *first.or_insert_with(|| name.clone()) != name;
                names.insert(site.id.into(), name);
                sites.push(site);
            }
        }
        if !has_several {
            names.clear();
        }
        Ok(Self { sites, names })
    }

    /// Whether `$function` would add up different points, so that a tally needs `$site` too.
    pub fn share_functions(&self) -> bool {
        !self.names.is_empty()
    }

    /// The name for a `$site` key, if the function's will not do.
    pub fn name(&self, site: &Value) -> Option<&str> {
        self.names.get(&site.number()?).map(String::as_str)
    }
}
