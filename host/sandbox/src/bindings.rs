//! The Rust view of `wit/`.

wasmtime::component::bindgen!({
    path: "../../wit",
    world: "recipe",
    imports: { default: trappable },
    additional_derives: [PartialEq, Clone, serde::Serialize, serde::Deserialize],
});
