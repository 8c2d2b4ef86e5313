//! How wasmtime is set up.

use wasmtime::{Config, Engine, OptLevel, WasmBacktraceDetails};

use crate::limits::STACK_BYTES;

/// The worker compiles with this engine. The supervisor only asks it for the cache's key.
pub fn engine() -> wasmtime::Result<Engine> {
    let mut config = Config::new();
    config
        // A recipe's own toolchain has optimised it already, and the first run waits for this.
        .cranelift_opt_level(OptLevel::None)
        // A replay gives the same bits on any processor.
        .cranelift_nan_canonicalization(true)
        .relaxed_simd_deterministic(true)
        // These would get explicit bounds checks instead of guard pages, and no recipe needs them.
        .wasm_memory64(false)
        .max_wasm_stack(STACK_BYTES)
        .wasm_backtrace_details(WasmBacktraceDetails::Enable)
        .native_unwind_info(false)
        // Copy-on-write images are files, and the worker may not make any.
        .memory_init_cow(false);
    Engine::new(&config)
}
