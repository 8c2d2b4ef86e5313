//! How wasmtime is set up.

use wasmtime::{Config, Engine, OptLevel, WasmBacktraceDetails};

use crate::limits::{STACK_BYTES, address_space_limit};

/// The worker compiles with this engine. The supervisor only asks it for the cache's key.
pub fn engine() -> wasmtime::Result<Engine> {
    Engine::new(&config()?)
}

pub fn config() -> wasmtime::Result<Config> {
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
    // Guard pages take 4 GiB of addresses for each memory. Without them, each access is checked.
    if address_space_limit().is_some() {
        config
            .memory_reservation(0)
            .memory_reservation_for_growth(16 << 20)
            .memory_guard_size(64 << 10);
    }
    #[cfg(target_arch = "x86_64")]
    keep_to_common_instructions(&mut config)?;
    Ok(config)
}

/// Uses nothing beyond x86-64-v2, so that one cache serves the different processors that a home
/// folder, a machine image or a virtual machine meets.
#[cfg(target_arch = "x86_64")]
fn keep_to_common_instructions(config: &mut Config) -> wasmtime::Result<()> {
    let environment = if cfg!(target_env = "musl") {
        "musl"
    } else {
        "gnu"
    };
    config.target(&format!("x86_64-unknown-linux-{environment}"))?;
    for (flag, is_present) in [
        ("has_sse3", is_x86_feature_detected!("sse3")),
        ("has_ssse3", is_x86_feature_detected!("ssse3")),
        ("has_sse41", is_x86_feature_detected!("sse4.1")),
        ("has_sse42", is_x86_feature_detected!("sse4.2")),
        ("has_popcnt", is_x86_feature_detected!("popcnt")),
    ] {
        if is_present {
            // SAFETY: this processor has the instructions, and wasmtime checks again when it loads code.
            unsafe { config.cranelift_flag_enable(flag) };
        }
    }
    Ok(())
}
