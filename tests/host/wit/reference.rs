//! Writes `docs/wit.md`.

use wit_parser::{Docs, WorldItem};

use super::Wit;
use super::items::Item;

pub fn page(wit: &Wit) -> String {
    let package = wit.package();
    let world = &wit.0.worlds[package.worlds["recipe"]];
    let mut page = format!(
        "<!-- Made from wit/ by `UPDATE_DOCS=1 tests/run --host wit::`. -->\n\n\
         # The WIT reference: `{}`\n\n{}\n\n{}\n",
        package.name,
        prose(&package.docs),
        prose(&world.docs)
    );
    for (direction, items) in [("export", &world.exports), ("import", &world.imports)] {
        for item in items.values() {
            let WorldItem::Interface { id, .. } = item else {
                panic!("the world has something that is no interface");
            };
            let interface = &wit.0.interfaces[*id];
            let name = interface.name.as_ref().unwrap();
            page += &format!("\n## {name} ({direction})\n\n{}\n", prose(&interface.docs));
            page.extend(wit.items(interface).iter().map(section));
        }
    }
    page
}

fn section(item: &Item) -> String {
    let mut section = format!("\n### `{}`\n\n{}\n", item.declaration, prose(item.docs));
    let methods = item
        .methods
        .iter()
        .map(|method| (method.declaration.clone(), method.docs));
    for (index, (part, docs)) in item.parts.iter().cloned().chain(methods).enumerate() {
        if index == 0 {
            section += "\n| Member | Meaning |\n|---|---|\n";
        }
        section += &format!(
            "| `{part}` | {} |\n",
            prose(docs).replace('\n', " ").replace('|', "\\|")
        );
    }
    section
}

fn prose(docs: &Docs) -> &str {
    docs.contents
        .as_deref()
        .expect("every item of the WIT has a comment")
}
