//! A file or a folder of a traced process that the recorder keeps open, so that it can be copied after its path is
//! gone. An open file keeps its file system busy, so a hold can be given up once no process needs the file.

use std::fs::File;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::retention::Lease;
use crate::host::{mounts, sys};

pub struct Hold {
    state: Mutex<State>,
    /// Whether the open file keeps a mount from being unmounted.
    pub pins_mount: bool,
    /// The time at which a new mapping last referred to the file.
    mapped_ns: AtomicU64,
    is_sampled: AtomicBool,
}

enum State {
    /// `_counted` is a clone of an `Arc` that all open holds share, so its reference count counts their descriptors.
    Open { file: Arc<File>, _counted: Arc<()> },
    /// If the file was copied to a temporary entry of the cache, the lease keeps that entry.
    Closed { _copy: Option<Lease> },
}

impl Hold {
    /// Holds `file` open. If `count` is `None`, too many files are open already, and `file` is closed at once.
    pub fn new(file: File, count: Option<Arc<()>>) -> Self {
        let pins_mount = count.is_some() && !mounts::is_on_root_mount(&file);
        let state = count.map_or(State::Closed { _copy: None }, |_counted| State::Open {
            file: file.into(),
            _counted,
        });
        Self {
            state: state.into(),
            pins_mount,
            mapped_ns: sys::monotonic_ns().into(),
            is_sampled: false.into(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn file(&self) -> Option<Arc<File>> {
        if let State::Open { file, .. } = &*self.state() { Some(file.clone()) } else { None }
    }

    pub fn close(&self, copy: Option<Lease>) {
        *self.state() = State::Closed { _copy: copy };
    }

    pub fn note_mapping(&self) {
        self.mapped_ns.store(sys::monotonic_ns(), Ordering::Relaxed);
    }

    pub fn mapped_ns(&self) -> u64 {
        self.mapped_ns.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn note_sample(&self) {
        self.is_sampled.store(true, Ordering::Relaxed);
    }

    pub fn is_sampled(&self) -> bool {
        self.is_sampled.load(Ordering::Relaxed)
    }
}
