//! A QEMU guest that runs scripts. It is emulated, since nested virtualisation cannot be counted
//! on, and has no network: folders are copied as tar archives on a raw disk.
//!
//! Its clock counts instructions, at 2 ns each. A slow or busy host then makes a script take longer,
//! and changes nothing that the script measures.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Seek, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

use crate::shell::{Run, files_under, once_we_end};
use crate::tools::{self, Architecture};

const INIT: &str = include_str!("guest-init.sh");
const SILENCE_LIMIT: Duration = Duration::from_secs(900);
/// The CPUs share the instructions that are counted. Many would spend them all on sampling.
const COUNTED_CPUS_LIMIT: u32 = 8;
const LIBRARIES: [&str; 3] = ["libc.so.6", "libm.so.6", "libgcc_s.so.1"];

#[derive(Clone, Debug)]
pub struct Machine {
    pub kernel: String,
    pub architecture: Architecture,
    pub cpus: u32,
    /// More for the kernel's command line.
    pub arguments: &'static str,
}

pub struct Guest {
    qemu: Child,
    console: Receiver<String>,
    state: TempDir,
}

impl Guest {
    /// The files under `folder` are in the guest too, at the same path.
    pub fn boot(machine: &Machine, folder: &Path) -> Result<Self> {
        Self::boot_with(machine, folder, machine.cpus <= COUNTED_CPUS_LIMIT)
    }

    /// The same for a script that is to last a given time on the host.
    pub fn boot_on_host_clock(machine: &Machine, folder: &Path) -> Result<Self> {
        Self::boot_with(machine, folder, false)
    }

    fn boot_with(machine: &Machine, folder: &Path, counts_instructions: bool) -> Result<Self> {
        let state = tempfile::tempdir()?;
        let (initramfs, disk) = (state.path().join("initramfs"), state.path().join("disk"));
        let monitor = state.path().join("monitor");
        write_initramfs(&initramfs, machine.architecture, folder)?;
        File::create(&disk)?.set_len(2 << 30)?;
        let (board, console): (&[_], _) = match machine.architecture {
            Architecture::Amd64 => {
                (&["-machine", "q35", "-cpu", "qemu64"], "ttyS0 tsc=reliable no_timer_check")
            }
            Architecture::Arm64 => {
                (&["-machine", "virt,gic-version=3", "-cpu", "cortex-a72"], "ttyAMA0")
            }
        };
        // The emulator must not outlive the tests, however they end.
        let mut qemu = Command::new("sh")
            .args(["-c", &format!(r#"{} exec "$@" 2>&1"#, once_we_end("kill $$")), "sh"])
            .arg(tools::qemu(machine.architecture)?)
            .args(board)
            .args(
                counts_instructions
                    .then_some(["-icount", "shift=1"])
                    .into_iter()
                    .flatten(),
            )
            .args([
                "-accel",
                "tcg",
                "-nodefaults",
                "-no-reboot",
                "-display",
                "none",
                "-serial",
                "stdio",
            ])
            .args(["-monitor", &format!("unix:{},server=on,wait=off", monitor.display())])
            .args(["-m", "2G", "-smp", &machine.cpus.to_string()])
            .args([
                "-append",
                &format!(
                    "console={console} quiet panic=-1 mitigations=off nowatchdog cryptomgr.notests {}",
                    machine.arguments
                ),
            ])
            .args([
                "-drive",
                &format!("file={},format=raw,if=none,id=disk,cache=unsafe", disk.display()),
            ])
            .args(["-device", "nvme,drive=disk,serial=1"])
            .arg("-kernel")
            .arg(tools::kernel_file(&machine.kernel, machine.architecture, "vmlinuz")?)
            .arg("-initrd")
            .arg(initramfs)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let (sender, console) = mpsc::channel();
        let lines = BufReader::new(qemu.stdout.take().context("no console")?)
            .split(b'\n')
            .map_while(Result::ok);
        std::thread::spawn(move || {
            lines
                .into_iter()
                .try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
        });
        std::thread::spawn(move || keep_clock_going(&monitor));
        let guest = Self { qemu, console, state };
        guest.wait_until_ready()?;
        Ok(guest)
    }

    /// Runs `folder/script` in a copy of `folder`, and copies the folder back. After an error the
    /// guest may still answer, late, and so must not be used again.
    pub fn run(&mut self, folder: &Path) -> Result<()> {
        let disk = self.state.path().join("disk");
        // Opened here, since tar would shorten it.
        let mut archive = File::options().write(true).open(&disk)?;
        Command::new("tar")
            .arg("-C")
            .arg(folder)
            .args(["-cf", "-", "."])
            .stdout(archive.try_clone()?)
            .read()?;
        self.type_at_once(&format!("{} {}\n", archive.stream_position()?, folder.display()))?;
        self.wait_until_ready()?;
        Command::new("tar")
            .arg("-C")
            .arg(folder)
            .args(["--touch", "--no-same-owner", "-xf"])
            .arg(&disk)
            .run()
    }

    fn type_at_once(&self, text: &str) -> Result<()> {
        Ok(self.qemu.stdin.as_ref().context("no console")?.write_all(text.as_bytes())?)
    }

    fn wait_until_ready(&self) -> Result<()> {
        let mut heard = String::new();
        while let Ok(line) = self.console.recv_timeout(SILENCE_LIMIT) {
            if line.contains("@@ready") {
                return Ok(());
            }
            heard += &(line + "\n");
        }
        bail!("the guest stopped answering:\n{heard}")
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        let _ = self.qemu.kill();
        let _ = self.qemu.wait();
    }
}

/// While every CPU sleeps, QEMU 10.0 moves a counted clock by setting an alarm for the next timer.
/// If a device then postpones that timer, as the serial port does for each byte, the alarm finds
/// nothing due and no other is set. Connecting to the monitor sets one, with no effect on the guest.
fn keep_clock_going(monitor: &Path) {
    while monitor.parent().is_some_and(Path::exists) {
        let _ = UnixStream::connect(monitor);
        std::thread::sleep(Duration::from_millis(500));
    }
}

fn write_initramfs(path: &Path, architecture: Architecture, folder: &Path) -> Result<()> {
    let library = |name: &str| -> Result<PathBuf> {
        Ok(Command::new(architecture.c_compiler())
            .arg(format!("-print-file-name={name}"))
            .read()?
            .into())
    };
    let loader = match architecture {
        Architecture::Amd64 => ("/lib64", "ld-linux-x86-64.so.2"),
        Architecture::Arm64 => ("/lib", "ld-linux-aarch64.so.1"),
    };
    let mut sources = vec![("/bin/busybox".into(), tools::busybox(architecture)?)];
    for (home, name) in LIBRARIES.map(|name| ("/lib", name)).into_iter().chain([loader]) {
        sources.push((Path::new(home).join(name), library(name)?));
    }
    sources.extend(files_under(folder)?.into_iter().map(|file| (file.clone(), file)));

    let mut archive = File::create(path)?;
    let mut add = |name: &Path, kind: u32, contents: &[u8]| -> Result<()> {
        let entry = cpio::NewcBuilder::new(&name.to_string_lossy()).mode(kind | 0o755);
        let mut writer = entry.write(&mut archive, contents.len() as u32);
        writer.write_all(contents)?;
        Ok(writer.finish().map(drop)?)
    };
    let (directory, regular) = (0o040_000, 0o100_000);
    add("/init".as_ref(), regular, INIT.as_bytes())?;
    for (name, source) in sources {
        for parent in name.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev() {
            add(parent, directory, &[])?;
        }
        add(
            &name,
            regular,
            &fs::read(&source).with_context(|| format!("cannot read {}", source.display()))?,
        )?;
    }
    Ok(cpio::newc::trailer(archive).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Without `keep_clock_going`, about one such line in four freezes the guest.
    #[test]
    #[ignore = "needs `cargo xtask test --all`"]
    fn a_guest_outlasts_halting_input() {
        let machine = Machine {
            kernel: "5.10".into(),
            architecture: Architecture::HOST,
            cpus: 4,
            arguments: "",
        };
        let folder = tempfile::tempdir().unwrap();
        let mut guest = Guest::boot(&machine, folder.path()).unwrap();
        for pause_us in (0..4000).step_by(100) {
            // It cannot make this folder, and so only says that it is ready again.
            for piece in ["0 /proc/n", "o", "n", "e", "\n"] {
                std::thread::sleep(Duration::from_micros(pause_us));
                guest.type_at_once(piece).unwrap();
            }
            guest.wait_until_ready().unwrap();
        }
        fs::write(folder.path().join("script"), "echo awake >answer").unwrap();
        guest.run(folder.path()).unwrap();
        assert_eq!(fs::read_to_string(folder.path().join("answer")).unwrap(), "awake\n");
    }
}
