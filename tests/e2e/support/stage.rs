//! The programs that scripts use, and the machine that they run on.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::{env, fs};

use xtask::guest::{Guest, Machine};
use xtask::shell::{Run, once_we_end, workspace};
use xtask::tools::{Architecture, OLDEST_KERNEL};

#[derive(Clone, Copy)]
pub enum Place {
    /// The guest that `PERFWEAVE_KERNEL` names, and otherwise this machine.
    Anywhere,
    Guest,
    /// A guest that is booted for the one script, with more on the kernel's command line.
    OwnGuest {
        kernel: &'static str,
        arguments: &'static str,
    },
}

impl Place {
    pub fn architecture() -> Architecture {
        match env::var("PERFWEAVE_ARCH").as_deref() {
            Ok("amd64") => Architecture::Amd64,
            Ok("arm64") => Architecture::Arm64,
            _ => Architecture::HOST,
        }
    }

    /// This machine, or a guest that can follow sockets if the tests run in guests. The oldest kernel cannot.
    pub fn with_sockets() -> Self {
        Self::Anywhere
            .kernel()
            .map_or(Self::Anywhere, |_| Self::OwnGuest { kernel: "6.12", arguments: "" })
    }

    /// The guest's kernel, or `None` for this machine.
    pub fn kernel(self) -> Option<String> {
        if let Self::OwnGuest { kernel, .. } = self {
            return Some(kernel.to_owned());
        }
        let usual = matches!(self, Self::Guest).then(|| OLDEST_KERNEL.to_owned());
        env::var("PERFWEAVE_KERNEL").ok().or(usual)
    }
}

/// The binary that `variable` names, or else a fresh build.
fn binary(variable: &str, architecture: Architecture) -> PathBuf {
    let built = || xtask::rust::build_perfweave(architecture, xtask::rust::Profile::Quick).unwrap();
    env::var_os(variable).map_or_else(built, PathBuf::from)
}

pub fn host_binary() -> &'static Path {
    static PATH: LazyLock<PathBuf> =
        LazyLock::new(|| binary("PERFWEAVE_HOST_BINARY", Architecture::HOST));
    &PATH
}

/// One script runs at a time: they measure scheduling.
pub fn run(place: Place, folder: &Path) {
    static GUEST: Mutex<Option<Guest>> = Mutex::new(None);
    let mut booted = GUEST.lock().unwrap_or_else(PoisonError::into_inner);
    let Some(kernel) = place.kernel() else {
        return Command::new("sh").arg("script").current_dir(folder).run().unwrap();
    };
    let cpus = env::var("PERFWEAVE_CPUS").map_or(4, |cpus| cpus.parse().unwrap());
    let machine = Machine { kernel, architecture: Place::architecture(), cpus, arguments: "" };
    if let Place::OwnGuest { arguments, .. } = place {
        let mut guest = Guest::boot(&Machine { arguments, ..machine }, programs()).unwrap();
        return guest.run(folder).unwrap();
    }
    // A guest that fails is not put back, or its late answer would pass for the next test's.
    let mut guest = booted.take().unwrap_or_else(|| Guest::boot(&machine, programs()).unwrap());
    guest.run(folder).unwrap();
    *booted = Some(guest);
}

/// A folder that everyone may read, with perfweave and these:
///
/// - `work_a` and `work_b`, whose spin functions are `spin_a` and `spin_b`;
/// - `fixed_a` and `fixed_b`, the same at one fixed address;
/// - `bare_a` and `bare_b`, the same without build ids;
/// - `lib_a.so` and `lib_b.so`, with `spin_lib_a` and `spin_lib_b`;
/// - `stacks`, optimised and without frame pointers;
/// - `bare_stacks`, the same without a build id, and `huge_text`, with code to move to huge pages;
/// - `blocks`, which blocks on each kind of resource;
/// - `requests`, which serves made-up ones, and `sockets` and `turns`, which serve them on sockets;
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

        fs::copy(binary("PERFWEAVE_BINARY", Place::architecture()), folder.join("perfweave"))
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
        // Distributions sign return addresses there.
        let signed = if Place::architecture() == Architecture::Arm64 {
            " -mbranch-protection=standard"
        } else {
            ""
        };
        let stock =
            format!("-O2 -g -fomit-frame-pointer -momit-leaf-frame-pointer -fno-builtin{signed}");
        compile("stacks", &format!("{stock} -Wl,--build-id stacks.c"));
        compile("bare_stacks", &format!("{stock} -Wl,--build-id=none stacks.c"));
        compile("huge_text", &format!("{stock} -Wl,--build-id -no-pie -DHUGE_TEXT stacks.c"));
        compile("blocks", "-Wl,--build-id blocks.c delays.c");
        compile("requests", "-O2 -fstack-protector-explicit -Wl,--build-id requests.c delays.c");
        compile("sockets", "-Wl,--build-id sockets.c delays.c");
        compile("turns", "turns.c delays.c");
        compile("unprivileged", "unprivileged.c");
        folder
    });
    &FOLDER
}
