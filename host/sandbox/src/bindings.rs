//! The Rust view of `wit/`.

wasmtime::component::bindgen!({
    path: "../../wit",
    world: "recipe",
    imports: { default: trappable },
    additional_derives: [PartialEq, serde::Serialize, serde::Deserialize],
    with: {
        "probebox:tracing/symbols.query": crate::worker::imports::symbols::HeldQuery,
        "probebox:tracing/probes.request": crate::worker::imports::probes::HeldRequest,
        "probebox:tracing/output.table": crate::worker::imports::output::HeldTable,
    },
});
