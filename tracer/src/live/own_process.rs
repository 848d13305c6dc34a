//! A lock on tracing our own process. A process can have only one tracer, so tests take turns.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::error::{Error, Result};
use crate::sys::yama;

/// How long to wait for the lock. The limit breaks a deadlock if the holder is waiting for us.
const MAX_WAIT: Duration = Duration::from_secs(300);

static HOLDER: Mutex<Option<u32>> = Mutex::new(None);
static RELEASED: Condvar = Condvar::new();

pub(super) struct Turn {
    pub(super) tid: u32,
}

impl Turn {
    pub(super) fn take() -> Result<Self> {
        let tid = nix::unistd::gettid().as_raw().cast_unsigned();
        let holder = HOLDER.lock().unwrap_or_else(PoisonError::into_inner);
        let is_anothers = |holder: &mut Option<u32>| holder.is_some_and(|holder| holder != tid);
        let (mut holder, _) = RELEASED
            .wait_timeout_while(holder, MAX_WAIT, is_anothers)
            .unwrap_or_else(PoisonError::into_inner);
        if let Some(holder) = *holder {
            return Err(Error::new(format!("thread {holder} is tracing this process already"))
                .with_remedy("close its `Traced` first"));
        }
        *holder = Some(tid);
        yama::allow_descendants(true);
        Ok(Self { tid })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        yama::allow_descendants(false);
        *HOLDER.lock().unwrap_or_else(PoisonError::into_inner) = None;
        RELEASED.notify_all();
    }
}
