//! Lets Ctrl-Z stop the process only at a moment when it holds no lock that others need.
//!
//! A stopped process keeps its locks on files. So a thread calls [`defer`] before it takes one, and
//! the signal takes effect once no thread is deferring it.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};

static LOCK_HOLDERS: RwLock<()> = RwLock::new(());
static PREPARATIONS: Mutex<Vec<Preparation>> = Mutex::new(Vec::new());
static IS_UNDER_WAY: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_DEFERRING: Cell<bool> = const { Cell::new(false) };
}

/// Runs before the process stops. What it returns is dropped when the process goes on.
type Preparation = Box<dyn Fn() -> Box<dyn Send> + Send>;

/// Keeps Ctrl-Z from taking effect until it is dropped. `None` within another on the same thread.
pub struct Deferral(Option<RwLockReadGuard<'static, ()>>);

/// Defers Ctrl-Z. If the process is about to stop, it first waits until that is over.
#[must_use]
pub fn defer() -> Deferral {
    Deferral((!IS_DEFERRING.replace(true)).then(|| LOCK_HOLDERS.read()))
}

/// Has `prepare` run before each stop, and its result dropped after it.
pub fn before_each<T: Send + 'static>(prepare: impl Fn() -> T + Send + 'static) {
    let prepare = move || Box::new(prepare()) as Box<dyn Send>;
    PREPARATIONS.lock().push(Box::new(prepare));
}

/// Whether some threads are held because the process is about to stop.
pub fn is_under_way() -> bool {
    IS_UNDER_WAY.load(Ordering::Relaxed)
}

impl Drop for Deferral {
    fn drop(&mut self) {
        if self.0.is_some() {
            IS_DEFERRING.set(false);
        }
    }
}

/// Windows has no job control.
#[cfg(not(unix))]
pub fn catch_signals(_: bool) -> std::io::Result<()> {
    Ok(())
}

#[cfg(unix)]
pub use self::unix::catch_signals;

#[cfg(unix)]
mod unix {
    use std::io;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::time::Duration;

    use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};
    use signal_hook::flag::register_usize;
    use signal_hook::iterator::Signals;

    use super::{IS_UNDER_WAY, LOCK_HOLDERS, PREPARATIONS};

    /// What a whole job in the background gets when any of its programs uses the terminal.
    const FOR_USING_THE_TERMINAL: [Signal; 2] = [Signal::SIGTTIN, Signal::SIGTTOU];
    /// The user gets the terminal back after this long, even if the disk hangs.
    const LONGEST_DEFERRAL: Duration = Duration::from_secs(5);
    const NO_SIGNAL: usize = 0;

    /// Catches Ctrl-Z, unless the process was told to ignore it.
    ///
    /// A proxy also catches the stops that the other programs of its job cause. A command that
    /// reads the terminal itself must not, since the read would be tried again without rest.
    pub fn catch_signals(is_proxy: bool) -> io::Result<()> {
        // The latest stop signal, unless SIGCONT has come since.
        let wanted = Arc::new(AtomicUsize::new(NO_SIGNAL));
        let mut caught = Signals::new::<_, i32>([])?;
        let (handle, asked) = (caught.handle(), wanted.clone());
        std::thread::Builder::new()
            .name("suspend".into())
            .spawn(move || caught.forever().for_each(|_| stop(&asked)))?;
        register_usize(Signal::SIGCONT as i32, wanted.clone(), NO_SIGNAL)?;
        let others = FOR_USING_THE_TERMINAL.into_iter().filter(|_| is_proxy);
        for signal in others.chain([Signal::SIGTSTP]) {
            let before = swap_action(signal, &plain(SigHandler::SigIgn))?;
            if !matches!(before.handler(), SigHandler::SigIgn) {
                register_usize(signal as i32, wanted.clone(), signal as usize)?;
                handle.add_signal(signal as i32)?;
            }
        }
        Ok(())
    }

    /// Returns when the process goes on.
    fn stop(wanted: &AtomicUsize) {
        if wanted.load(Ordering::SeqCst) == NO_SIGNAL {
            return;
        }
        IS_UNDER_WAY.store(true, Ordering::Relaxed);
        let _prepared: Vec<_> = PREPARATIONS.lock().iter().map(|it| it()).collect();
        let _no_locks = LOCK_HOLDERS.try_write_for(LONGEST_DEFERRAL);
        let _ = stop_if_wanted(wanted);
        IS_UNDER_WAY.store(false, Ordering::Relaxed);
    }

    /// Unlike SIGSTOP, the signal itself does nothing to a job that no shell could resume.
    fn stop_if_wanted(wanted: &AtomicUsize) -> nix::Result<()> {
        let signal = Signal::try_from(wanted.load(Ordering::SeqCst) as i32)?;
        let on_stop = swap_action(signal, &plain(SigHandler::SigDfl))?;
        // Its handler could run so late that it would call off the next stop.
        let on_resume = swap_action(Signal::SIGCONT, &plain(SigHandler::SigDfl))?;
        let raised = raise(signal);
        wanted.store(NO_SIGNAL, Ordering::SeqCst);
        swap_action(Signal::SIGCONT, &on_resume)?;
        swap_action(signal, &on_stop)?;
        raised
    }

    fn plain(handler: SigHandler) -> SigAction {
        SigAction::new(handler, SaFlags::empty(), SigSet::empty())
    }

    fn swap_action(signal: Signal, action: &SigAction) -> nix::Result<SigAction> {
        // SAFETY: each action is the default, or ignores the signal, or is the one that
        // signal-hook installed for it.
        unsafe { sigaction(signal, action) }
    }
}
