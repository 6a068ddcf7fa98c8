//! Reads the formats of the kernel's tracepoints for `-e subsystem:event`. Nothing else in perfweave needs tracefs.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use globset::Glob;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use super::entries_of;
use super::sys::descriptor_path;
use crate::events::perf_data::tracing::FormatText;

pub struct Tracefs {
    events: PathBuf,
    /// Our own mount of tracefs, if the usual mounts are unreadable. It is attached nowhere, so no other process sees
    /// it, and it does not outlive this process.
    _private_mount: Option<OwnedFd>,
}

impl Tracefs {
    pub fn open() -> Result<Self> {
        let usual = ["/sys/kernel/tracing/events", "/sys/kernel/debug/tracing/events"];
        if let Some(events) = usual.into_iter().find(|events| fs::read_dir(events).is_ok()) {
            return Ok(Self { events: events.into(), _private_mount: None });
        }
        let mount = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC).and_then(|context| {
            fsconfig_create(&context)?;
            fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY)
        });
        let mount = mount.map_err(|error| {
            anyhow!("tracepoint events need tracefs, which is neither readable nor mountable ({}); run as root, or make /sys/kernel/tracing readable", error.kind())
        })?;
        let events = descriptor_path(&mount).join("events");
        Ok(Self { events, _private_mount: Some(mount) })
    }

    /// Returns the formats of the tracepoints that match. Both `system` and `event` may be globs.
    pub fn formats(&self, system: &str, event: &str) -> Result<Vec<FormatText>> {
        let mut formats = Vec::new();
        // ftrace's own records are listed like tracepoints, but are not tracepoints.
        for system in
            matching(&self.events, system)?.into_iter().filter(|system| system != "ftrace")
        {
            let folder = self.events.join(&system);
            for event in matching(&folder, event)? {
                if let Ok(text) = fs::read(folder.join(event).join("format")) {
                    formats.push(FormatText {
                        system: system.clone(),
                        text: String::from_utf8_lossy(&text).into_owned(),
                        is_big_endian: false,
                    });
                }
            }
        }
        let shown = format!("{system}:{event}").escape_debug().to_string();
        ensure!(
            !formats.is_empty(),
            "this kernel has no tracepoint '{shown}'; `perf list tracepoint` shows those it has"
        );
        Ok(formats)
    }
}

fn matching(folder: &Path, pattern: &str) -> Result<Vec<String>> {
    let glob = Glob::new(pattern)
        .context("a tracepoint's name may hold only *, ? and [...] as patterns")?
        .compile_matcher();
    let mut names: Vec<_> =
        entries_of(folder).filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.retain(|name| glob.is_match(name));
    names.sort();
    Ok(names)
}
