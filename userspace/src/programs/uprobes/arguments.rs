//! Works out where the arguments of a function or of a USDT probe lie, so that a probe can read them.

use anyhow::{Context, Result};
use object::elf::EM_X86_64;
use perfweave_abi::request::Operand;
use perfweave_abi::settings::ABSENT;

use super::probed_file::ProbedFile;
use super::registers::x86_register;
use super::usdt::UsdtProbe;
use crate::text::{Printable, count};

const X86_ARGUMENTS: [&str; 6] = ["di", "si", "dx", "cx", "r8", "r9"];
const ARM64_ARGUMENTS: usize = 8;
const ARM64_LR: u32 = 8 * 30;
const ARM64_SP: u32 = 8 * 31;
const ARM64_PC: u32 = 8 * 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Argument {
    pub operand: Operand,
    pub bytes: u32,
    pub is_signed: bool,
}

/// Returns where argument `index` lies at a function's entry.
pub fn of_function(machine: u16, index: usize) -> Result<Argument> {
    let (offset, in_registers) = match machine {
        EM_X86_64 => {
            (X86_ARGUMENTS.get(index).and_then(|name| x86_register(name)), X86_ARGUMENTS.len())
        }
        _ => ((index < ARM64_ARGUMENTS).then(|| 8 * index as u32), ARM64_ARGUMENTS),
    };
    let offset = offset.with_context(|| {
        format!("only arguments in registers can be a label; give arg0 to arg{}", in_registers - 1)
    })?;
    Ok(Argument { operand: Operand::register(offset), bytes: 8, is_signed: true })
}

/// Returns where the return address lies at a function's entry.
pub fn return_address(machine: u16) -> Operand {
    match x86_register("sp").filter(|_| machine == EM_X86_64) {
        Some(sp) => Operand { memory_bytes: 8, ..Operand::register(sp) },
        None => Operand::register(ARM64_LR),
    }
}

/// Returns an operand whose value is the address of the probe itself.
pub fn site_address(machine: u16) -> Operand {
    Operand::register(if machine == EM_X86_64 {
        x86_register("ip").unwrap_or(ABSENT)
    } else {
        ARM64_PC
    })
}

/// Returns an operand with which the probe at `probe_address` reads the variable at `address`.
pub fn variable(machine: u16, address: u64, probe_address: u64) -> Operand {
    Operand {
        displacement: address.wrapping_sub(probe_address) as i64,
        memory_bytes: 8,
        ..site_address(machine)
    }
}

pub fn of_usdt(file: &ProbedFile, probe: &UsdtProbe, index: usize) -> Result<Argument> {
    // Arguments are separated by spaces. Only arm64 has a space inside an argument, after a comma, so that is removed.
    let list = probe.arguments.replace(", ", ",");
    let name = Printable(probe.name.as_bytes());
    let text = list.split_whitespace().nth(index).with_context(|| {
        let arguments = count(list.split_whitespace().count() as u64, "argument");
        format!("{name} has {arguments}, and arg0 is the first; change --request-label")
    })?;
    let near = |symbol: &str| {
        Some(variable(
            file.layout.machine,
            file.variable_used_at(symbol, probe.address)?,
            probe.address,
        ))
    };
    parse(text, file.layout.machine, near).with_context(|| {
        format!(
            "arg{index} of {name} lies at {}, which cannot be read or is the name of several variables; choose another label",
            Printable(text.as_bytes())
        )
    })
}

/// Parses an argument of a USDT probe, such as `-4@16(%rbp)`. `variable` returns the operand for a symbol's name.
pub(super) fn parse(
    text: &str,
    machine: u16,
    variable: impl Fn(&str) -> Option<Operand>,
) -> Option<Argument> {
    let (size, place) = text.split_once('@').unwrap_or(("8", text));
    let size: i32 =
        size.parse().ok().filter(|size: &i32| [1, 2, 4, 8].contains(&size.unsigned_abs()))?;
    let mut operand =
        if machine == EM_X86_64 { x86_operand(place, variable)? } else { arm64_operand(place)? };
    operand.memory_bytes = operand.memory_bytes.min(size.unsigned_abs());
    Some(Argument { operand, bytes: size.unsigned_abs(), is_signed: size < 0 })
}

fn number(text: &str) -> Option<i64> {
    match text.split_once("0x") {
        Some((sign, digits)) => i64::from_str_radix(&format!("{sign}{digits}"), 16).ok(),
        None => text.parse().ok().or_else(|| Some(text.parse::<u64>().ok()? as i64)),
    }
}

fn x86_operand(text: &str, variable: impl Fn(&str) -> Option<Operand>) -> Option<Operand> {
    let register = |text: &str| {
        if text.is_empty() { Some(ABSENT) } else { x86_register(text.strip_prefix('%')?) }
    };
    if let Some(constant) = text.strip_prefix('$') {
        return Some(Operand::constant(number(constant)?));
    }
    let Some((displacement, inside)) = text.strip_suffix(')').and_then(|text| text.split_once('('))
    else {
        return register(text).filter(|&offset| offset != ABSENT).map(Operand::register);
    };
    if inside == "%rip" {
        // gcc writes `8+symbol`, and clang `symbol+8`.
        let (a, b) = displacement.split_once('+').unwrap_or((displacement, "0"));
        let (symbol, offset) =
            number(b).map(|offset| (a, offset)).or_else(|| Some((b, number(a)?)))?;
        let found = variable(symbol)?;
        return Some(Operand { displacement: found.displacement.wrapping_add(offset), ..found });
    }
    let mut parts = inside.split(',');
    Some(Operand {
        displacement: if displacement.is_empty() { 0 } else { number(displacement)? },
        base: register(parts.next()?)?,
        index: register(parts.next().unwrap_or(""))?,
        scale: parts.next().unwrap_or("1").parse().ok()?,
        memory_bytes: 8,
    })
}

fn arm64_operand(text: &str) -> Option<Operand> {
    let register = |name: &str| match name {
        "sp" => Some(ARM64_SP),
        _ => name
            .strip_prefix(['x', 'w'])?
            .parse::<u32>()
            .ok()
            .filter(|&number| number < 31)
            .map(|number| 8 * number),
    };
    let number = |text: &str| number(text.trim_start_matches('#'));
    let Some(inside) = text.strip_prefix('[').and_then(|text| text.strip_suffix(']')) else {
        return register(text)
            .map(Operand::register)
            .or_else(|| Some(Operand::constant(number(text)?)));
    };
    let (base, added) = inside.split_once(',').unwrap_or((inside, "0"));
    let memory = Operand { memory_bytes: 8, ..Operand::register(register(base)?) };
    match register(added).filter(|_| added.starts_with('x')) {
        Some(index) => Some(Operand { index, ..memory }),
        None => Some(Operand { displacement: number(added)?, ..memory }),
    }
}

#[cfg(test)]
mod tests {
    use object::elf::EM_AARCH64;

    use super::*;

    /// Parses `text`, and returns the places of the base and the index in `pt_regs`, the scale, the displacement and
    /// the number of bytes to read.
    fn parsed(machine: u16, text: &str) -> Option<[i64; 5]> {
        let near = |name: &str| (name == "counts").then(|| variable(machine, 0x5000, 0x1000));
        let Operand { base, index, scale, displacement, memory_bytes } =
            parse(text, machine, near)?.operand;
        let place = |offset| if offset == ABSENT { -1 } else { i64::from(offset / 8) };
        Some([place(base), place(index), scale.into(), displacement, memory_bytes.into()])
    }

    #[test]
    fn operands_are_read_as_the_assemblers_write_them() {
        let cases = [
            (EM_X86_64, "8@%rdi", [14, -1, 1, 0, 0]),
            (EM_X86_64, "-4@%r12d", [3, -1, 1, 0, 0]),
            (EM_X86_64, "1@%al", [10, -1, 1, 0, 0]),
            (EM_X86_64, "1@%sil", [13, -1, 1, 0, 0]),
            (EM_X86_64, "-4@$-7", [-1, -1, 1, -7, 0]),
            (EM_X86_64, "8@-152(%rbp)", [4, -1, 1, -152, 8]),
            (EM_X86_64, "2@0x10(%rsp,%rax,2)", [19, 10, 2, 16, 2]),
            (EM_X86_64, "4@8+counts(%rip)", [16, -1, 1, 0x4008, 4]),
            (EM_X86_64, "4@counts+8(%rip)", [16, -1, 1, 0x4008, 4]),
            (EM_AARCH64, "8@x19", [19, -1, 1, 0, 0]),
            (EM_AARCH64, "-4@5", [-1, -1, 1, 5, 0]),
            (EM_AARCH64, "4@[sp,60]", [31, -1, 1, 60, 4]),
            (EM_AARCH64, "8@[x0,x2]", [0, 2, 1, 0, 8]),
        ];
        for (machine, text, right) in cases {
            assert_eq!(parsed(machine, text), Some(right), "{text}");
        }
        for text in ["8f@%xmm0", "16@%rax", "1@%ah", "8@other(%rip)", "8@%fs:8", "8@", "8@%"] {
            assert_eq!(parsed(EM_X86_64, text), None, "{text}");
        }
    }
}
