//! Lets a step that has a temporary file finish before Ctrl-C or a cancelled job ends the command.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

struct Handlers {
    /// Whether a signal ends the process at once, as it would with no handler.
    is_fatal: Arc<AtomicBool>,
    /// The last signal that came, or 0.
    pending: Arc<AtomicUsize>,
}

/// Runs `work`, and only then acts on a signal that came meanwhile.
pub(crate) fn uninterrupted<T>(work: impl FnOnce() -> T) -> T {
    static HANDLERS: OnceLock<io::Result<Handlers>> = OnceLock::new();
    let Ok(handlers) = HANDLERS.get_or_init(install) else { return work() };
    handlers.is_fatal.store(false, SeqCst);
    let result = work();
    handlers.is_fatal.store(true, SeqCst);
    if let signal @ 1.. = handlers.pending.load(SeqCst) {
        let _ = low_level::emulate_default_handler(signal as i32);
    }
    result
}

fn install() -> io::Result<Handlers> {
    let handlers = Handlers { is_fatal: Arc::new(AtomicBool::new(true)), pending: Arc::default() };
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        flag::register_usize(signal, handlers.pending.clone(), signal as usize)?;
        flag::register_conditional_default(signal, handlers.is_fatal.clone())?;
    }
    Ok(handlers)
}
