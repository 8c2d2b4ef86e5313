use crate::{Events, Result};

/// A running recipe. Each method does nothing unless it is overridden.
pub trait Recipe {
    /// Takes the next events of the probes that [stream](crate::Probe::stream).
    fn events(&mut self, _events: &Events) -> Result {
        Ok(())
    }

    /// Called at the interval given to [`tick_every`](crate::tick_every).
    fn tick(&mut self) -> Result {
        Ok(())
    }

    /// Reports, once recording has stopped and every event has been delivered.
    fn finish(&mut self) -> Result {
        Ok(())
    }
}

/// Makes this crate a recipe: names its `fn() -> Result<impl Recipe>`, and embeds `recipe.toml`.
///
/// Further arguments are files to append to the manifest, so that recipes can share parameters.
/// Their paths start from the crate's folder.
#[macro_export]
macro_rules! recipe {
    ($start:path $(, $more:literal)* $(,)?) => {
        const _: () = {
            const TEXT: &str = concat!(
                include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/recipe.toml")),
                $("\n", include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", $more)),)*
            );

            #[unsafe(link_section = "probebox-manifest")]
            #[allow(dead_code)]
            static MANIFEST: [u8; TEXT.len()] = *TEXT.as_bytes().first_chunk().unwrap();

            #[unsafe(no_mangle)]
            fn __probebox_start() -> $crate::Result<Box<dyn $crate::Recipe>> {
                Ok(Box::new($start()?))
            }
        };
    };
}

// Other targets build only unit tests, which have no host to call them.
#[cfg(target_family = "wasm")]
mod exports {
    use std::cell::RefCell;

    use super::{Events, Recipe, Result};
    use crate::bindings::exports::probebox::tracing::lifecycle::Guest;
    use crate::wit::{probes::Batch, types::Error};

    // SAFETY: `recipe!` defines this symbol, with this signature.
    unsafe extern "Rust" {
        safe fn __probebox_start() -> Result<Box<dyn Recipe>>;
    }

    thread_local! {
        static RUNNING: RefCell<Option<Box<dyn Recipe>>> = const { RefCell::new(None) };
    }

    type Outcome = std::result::Result<(), Error>;

    fn call(method: impl FnOnce(&mut dyn Recipe) -> Result) -> Outcome {
        RUNNING.with_borrow_mut(|recipe| {
            let recipe = recipe.as_deref_mut().expect("the host calls start first");
            Ok(method(recipe)?)
        })
    }

    struct Exports;

    impl Guest for Exports {
        fn start() -> Outcome {
            // The trap that follows a panic carries no message.
            std::panic::set_hook(Box::new(|panic| crate::note(&panic.to_string())));
            RUNNING.set(Some(__probebox_start()?));
            Ok(())
        }

        fn events(batch: &Batch) -> Outcome {
            call(|recipe| recipe.events(&Events(batch)))
        }

        fn tick() -> Outcome {
            call(|recipe| recipe.tick())
        }

        fn finish() -> Outcome {
            call(|recipe| recipe.finish())
        }
    }

    crate::bindings::export!(Exports with_types_in crate::bindings);
}
