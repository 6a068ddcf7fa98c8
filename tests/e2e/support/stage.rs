//! The programs that scripts use, and the machine that they run on.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{env, fs};

use xtask::guest::{Guest, Machine};
use xtask::shell::{Run, is_root, once_we_end, workspace};
use xtask::tools::Architecture;

#[derive(Clone, Copy)]
pub enum Place {
    /// Wherever the probes load.
    Anywhere,
    Guest,
    GuestWith(&'static str),
}

impl Place {
    pub fn architecture() -> Architecture {
        match env::var("PERFWEAVE_ARCH").as_deref() {
            Ok("amd64") => Architecture::Amd64,
            Ok("arm64") => Architecture::Arm64,
            _ => Architecture::HOST,
        }
    }

    /// The guest's kernel, or `None` for this machine.
    pub fn kernel(self) -> Option<String> {
        static CAN_RECORD_HERE: LazyLock<bool> = LazyLock::new(|| {
            let doctor = Command::new(programs().join("perfweave")).arg("doctor").output();
            is_root() && doctor.is_ok_and(|doctor| doctor.status.success())
        });
        match (self, env::var("PERFWEAVE_KERNEL")) {
            (Self::GuestWith(kernel), _) => Some(kernel.to_owned()),
            (_, Ok(kernel)) => Some(kernel),
            (Self::Anywhere, _) if *CAN_RECORD_HERE => None,
            _ => Some("latest".to_owned()),
        }
    }
}

/// One script runs at a time: they measure scheduling.
pub fn run(place: Place, folder: &Path) {
    static GUESTS: Mutex<BTreeMap<String, Guest>> = Mutex::new(BTreeMap::new());
    let mut guests = GUESTS.lock().unwrap_or_else(PoisonError::into_inner);
    let Some(kernel) = place.kernel() else {
        return Command::new("sh").arg("script").current_dir(folder).run().unwrap();
    };
    let cpus = env::var("PERFWEAVE_CPUS").map_or(4, |cpus| cpus.parse().unwrap());
    let machine = Machine { kernel: kernel.clone(), architecture: Place::architecture(), cpus };
    // A guest that fails is not put back, or its late answer would pass for the next test's.
    let mut guest =
        guests.remove(&kernel).unwrap_or_else(|| Guest::boot(&machine, programs()).unwrap());
    guest.run(folder).unwrap();
    guests.insert(kernel, guest);
}

/// A folder that everyone may read, with perfweave and these:
///
/// - `work_a` and `work_b`, whose spin functions are `spin_a` and `spin_b`;
/// - `fixed_a` and `fixed_b`, the same at one fixed address;
/// - `bare_a` and `bare_b`, the same without build ids;
/// - `lib_a.so` and `lib_b.so`, with `spin_lib_a` and `spin_lib_b`;
/// - `unprivileged` and `busybox`.
pub fn programs() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let folder = tempfile::Builder::new()
            .prefix("perfweave-programs-")
            .tempdir_in("/var/tmp")
            .unwrap()
            .keep();
        // A static is never dropped, so this outlasts the process to tidy up.
        let sweep = format!(r#"chmod 755 "$0"; {}"#, once_we_end(r#"rm -r "$0""#));
        Command::new("sh").args(["-c", &sweep]).arg(&folder).run().unwrap();

        let built = || xtask::rust::build_perfweave(Place::architecture()).unwrap();
        fs::copy(
            env::var_os("PERFWEAVE_BINARY").map_or_else(built, PathBuf::from),
            folder.join("perfweave"),
        )
        .unwrap();
        fs::copy(xtask::tools::busybox(Place::architecture()).unwrap(), folder.join("busybox"))
            .unwrap();
        let compile = |output: &str, arguments: &str| {
            Command::new(Place::architecture().c_compiler())
                .args([
                    "-Wall",
                    "-Werror",
                    "-pthread",
                    "-fno-omit-frame-pointer",
                    "-mno-omit-leaf-frame-pointer",
                    "-o",
                ])
                .arg(folder.join(output))
                .args(arguments.split(' '))
                .current_dir(workspace().join("tests/workloads"))
                .run()
                .unwrap();
        };
        for x in ["a", "b"] {
            compile(
                &format!("work_{x}"),
                &format!("-DSPIN=spin_{x} -Wl,--build-id work.c delays.c spin.c"),
            );
            compile(
                &format!("fixed_{x}"),
                &format!("-DSPIN=spin_{x} -Wl,--build-id -no-pie work.c delays.c spin.c"),
            );
            compile(
                &format!("bare_{x}"),
                &format!("-DSPIN=spin_{x} -Wl,--build-id=none work.c delays.c spin.c"),
            );
            compile(
                &format!("lib_{x}.so"),
                &format!("-DSPIN=spin_lib_{x} -Wl,--build-id -shared -fPIC spin.c"),
            );
        }
        compile("unprivileged", "unprivileged.c");
        folder
    });
    &FOLDER
}
