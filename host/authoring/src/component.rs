//! Making a component of a core module.

use anyhow::{Context, Result, ensure};
use probebox_diagnostic::failed;
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
};
use wasmparser::{Parser, Payload};
use wit_component::{ComponentEncoder, StringEncoding, embed_component_metadata};
use wit_parser::{Resolve, SourceMap};

use crate::files;

/// A component stays as it is. A module may import WASI 0.1, and need not say what its world is.
pub fn from_wasm(mut wasm: Vec<u8>) -> Result<Vec<u8>> {
    if Parser::is_component(&wasm) {
        return Ok(wasm);
    }
    ensure!(
        Parser::is_core_wasm(&wasm),
        failed("it is not WebAssembly").help("give a recipe's folder, or a .wasm file")
    );
    if !names_its_world(&wasm).context("it is damaged")? {
        let mut sources = SourceMap::default();
        for (name, content) in files::under("wit/") {
            sources.push_str(name, str::from_utf8(content)?);
        }
        let mut wit = Resolve::default();
        let package = wit.push_group(sources.parse().map_err(|(_, error)| error)?)?;
        let world = wit.select_world(&[package], Some("recipe"))?;
        embed_component_metadata(&mut wasm, &wit, world, StringEncoding::UTF8)?;
    }
    encode(&wasm).map_err(|error| {
        let why = error.root_cause();
        let what = format!("the module does not fit the world `probebox:tracing/recipe`: {why}");
        let help = "it must export `lifecycle`, and import only that world and WASI";
        failed(what).help(help).into()
    })
}

fn names_its_world(module: &[u8]) -> Result<bool> {
    for payload in Parser::new(0).parse_all(module) {
        if matches!(payload?, Payload::CustomSection(section) if section.name().starts_with("component-type"))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn encode(module: &[u8]) -> Result<Vec<u8>> {
    ComponentEncoder::default()
        .validate(true)
        // The adapter's own state must not come from an allocator that frees after each call.
        .realloc_via_memory_grow(true)
        .module(module)?
        .adapter(
            WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME,
            WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
        )?
        .encode()
}
