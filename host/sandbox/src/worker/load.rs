//! From bytes to a component that is known to be a recipe.

use rayon::ThreadPool;
use wasmtime::Engine;
use wasmtime::component::{Component, HasSelf, Linker};

use super::imports::{WorkerState, wasi};
use super::trap;
use crate::bindings::{Recipe, RecipePre};
use crate::wire::Failure;

const PACKAGE: &str = "probebox:tracing/";
const LIFECYCLE: &str = "probebox:tracing/lifecycle";

pub fn compile(wasm: &[u8], compilers: &ThreadPool) -> wasmtime::Result<Component> {
    let engine = crate::config::engine()?;
    compilers.install(|| Component::from_binary(&engine, wasm))
}

pub fn check(component: wasmtime::Result<Component>) -> Result<RecipePre<WorkerState>, Failure> {
    let component = component.map_err(|error| match trap::describe(&error) {
        limit @ Failure::Limit(_) => limit,
        _ => Failure::Malformed(format!("{error:#}")),
    })?;
    let engine = component.engine();
    check_world(engine, &component)?;
    link(engine, &component).map_err(|error| Failure::OtherVersion(format!("{error:#}")))
}

fn check_world(engine: &Engine, component: &Component) -> Result<(), Failure> {
    let world = component.component_type();
    let (mut exports, mut imports) = (world.exports(engine), world.imports(engine));
    if !exports.any(|(name, _)| name.starts_with(LIFECYCLE)) {
        let why = format!("it does not export `{LIFECYCLE}`");
        return Err(Failure::OtherWorld(why));
    }
    match imports.find(|(name, _)| !name.starts_with(PACKAGE) && !name.starts_with(wasi::NAMESPACE))
    {
        Some((name, _)) => Err(Failure::OtherWorld(format!("it imports `{name}`"))),
        None => Ok(()),
    }
}

fn link(engine: &Engine, component: &Component) -> wasmtime::Result<RecipePre<WorkerState>> {
    let mut linker = Linker::new(engine);
    Recipe::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    wasi::add_to_linker(&mut linker, component)?;
    RecipePre::new(linker.instantiate_pre(component)?)
}
