//! Loads the programs that walk interpreters' frames, and puts each in the table through which its hook jumps to it.

use anyhow::{Context, Result};
use aya::maps::ProgramArray;
use aya::programs::Program;
use aya::{Btf, Ebpf};

use super::kernel_features::RESUMED;

/// The hooks at which a stack is taken.
#[derive(Clone, Copy)]
pub enum Hook {
    Samples,
    Wakers,
    /// A blocked task resumes, as a tracepoint shows, or else as a kprobe does.
    Blocks,
    Kprobes,
}

pub fn load(ebpf: &mut Ebpf, hook: Hook, btf: &Btf) -> Result<()> {
    let (name, tracepoint) = match hook {
        Hook::Samples => ("walker_of_samples", ""),
        Hook::Wakers => ("walker_of_wakers", "sched_waking"),
        Hook::Blocks => ("walker_of_blocks", RESUMED),
        Hook::Kprobes => ("walker_of_kprobes", ""),
    };
    let program = ebpf.program_mut(name).context("no walker")?;
    let loaded = match &mut *program {
        Program::PerfEvent(program) => program.load(),
        Program::KProbe(program) => program.load(),
        Program::BtfTracePoint(program) => program.load(tracepoint, btf),
        _ => Err(aya::programs::ProgramError::UnexpectedProgramType),
    };
    loaded.with_context(|| format!("the kernel refused the {name} probe"))?;
    let program = program.fd()?.try_clone()?;
    let table = ebpf.map_mut(&name.to_uppercase()).context("no table for a walker")?;
    Ok(ProgramArray::try_from(table)?.set(0, &program, 0)?)
}
