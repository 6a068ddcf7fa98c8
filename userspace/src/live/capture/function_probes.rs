//! The probes on kernel functions, which `--sockets` needs where the kernel is too old to have its tracepoints.

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::programs::links::FdLink;
use aya::programs::{FEntry, FExit};

use super::sockets::ARRIVAL_FUNCTION;

pub struct FunctionProbes {
    /// The functions, each of which has a program of the same name.
    names: Vec<&'static str>,
    links: Vec<FdLink>,
}

fn program<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut aya::programs::Program> {
    ebpf.program_mut(name).with_context(|| format!("no {name} probe"))
}

impl FunctionProbes {
    pub fn load(ebpf: &mut Ebpf, names: Vec<&'static str>, btf: &aya::Btf) -> Result<Self> {
        for &name in &names {
            match name {
                ARRIVAL_FUNCTION => <&mut FEntry>::try_from(program(ebpf, name)?)?.load(name, btf),
                _ => <&mut FExit>::try_from(program(ebpf, name)?)?.load(name, btf),
            }
            .with_context(|| format!("the kernel refused the {name} probe"))?;
        }
        Ok(Self { names, links: Vec::new() })
    }

    pub fn attach(&mut self, ebpf: &mut Ebpf) -> Result<()> {
        for &name in &self.names {
            let failure = || format!("cannot attach to {name}");
            self.links.push(if name == ARRIVAL_FUNCTION {
                let program = <&mut FEntry>::try_from(program(ebpf, name)?)?;
                let link = program.attach().with_context(failure)?;
                program.take_link(link)?.into()
            } else {
                let program = <&mut FExit>::try_from(program(ebpf, name)?)?;
                let link = program.attach().with_context(failure)?;
                program.take_link(link)?.into()
            });
        }
        Ok(())
    }

    pub fn detach(&mut self) {
        self.links.clear();
    }
}
