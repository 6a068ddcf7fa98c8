//! Saves incidents on a thread of its own, so that a slow disk holds up nothing.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::thread::JoinHandle;

use super::incident_writer::{Incident, IncidentWriter};
use super::metrics::{SharedMetrics, Skip};
use crate::host::sys;
use crate::text::say;

pub struct Saver {
    incidents: SyncSender<Incident>,
    thread: JoinHandle<()>,
}

impl Saver {
    pub fn start(mut writer: IncidentWriter, metrics: Arc<SharedMetrics>) -> io::Result<Self> {
        let (incidents, incoming) = mpsc::sync_channel::<Incident>(2);
        let save_all = move || {
            for incident in incoming {
                let trigger = incident.alarm.trigger();
                match writer.save(incident) {
                    Ok(line) => {
                        metrics.update(|counts| counts.incidents[trigger] += 1);
                        say!("{line}");
                    }
                    Err(error) => {
                        metrics.update(|counts| counts.skipped[Skip::Disk as usize] += 1);
                        say!(
                            "perfweave: an incident was not saved: {}. Watching goes on.",
                            problem(&error)
                        );
                    }
                }
                sys::trim_heap();
            }
        };
        let thread = std::thread::Builder::new().name("perfweave-save".into()).spawn(save_all)?;
        Ok(Self { incidents, thread })
    }

    /// Queues an incident to be saved. Returns false if too many incidents are waiting already.
    pub fn try_send(&self, incident: Incident) -> bool {
        self.incidents.try_send(incident).is_ok()
    }

    pub fn send(&self, incident: Incident) {
        let _ = self.incidents.send(incident);
    }

    pub fn has_failed(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits until all queued incidents have been saved. Returns whether the saver thread had failed.
    pub fn finish(self) -> bool {
        drop(self.incidents);
        self.thread.join().is_err()
    }
}

fn problem(error: &anyhow::Error) -> String {
    match error.downcast_ref().map(io::Error::kind) {
        Some(io::ErrorKind::StorageFull) => {
            "the disk is full; free some space, or lower --max-disk".to_owned()
        }
        _ => format!("{error:#}"),
    }
}
