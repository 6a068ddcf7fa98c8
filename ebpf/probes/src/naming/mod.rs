//! Names what a long block is on.
//!
//! A blocked task's registers and descriptors stay as they are, so they are read only once the block is
//! known to be long: at its wake-up, or when the recorder looks for blocks that go on.

mod file;
mod socket;

use perfweave_abi::block::syscall::{HAS_DESCRIPTOR, shape};
use perfweave_abi::block::{self, kind, purpose};
use perfweave_abi::resource::{BlockedOn, lock};
use perfweave_abi::ring::context;
use perfweave_abi::settings::ABSENT;
use perfweave_abi::{BLOCK_ENTRIES, lifecycle};

use crate::block_class::Blocking;
use crate::identity::Known;
use crate::kernel::{Address, Typed, block_offset, now_ns, offset, setting};
use crate::maps::{NAMINGS, Naming};
use crate::output::{Cpu, send_off_cpu};
use crate::syscall::{Syscall, file_type, has_own_registers, type_of};

/// The low bits of a lock's owner are flags. In an rwsem, the lowest says that readers hold it.
const OWNER_FLAGS: u64 = 7;
const READER_OWNED: u64 = 1;

#[inline(always)]
pub fn naming_of(task: Known) -> Option<&'static Naming> {
    NAMINGS.get(task.ids.tid % BLOCK_ENTRIES)
}

#[inline(always)]
pub fn faults_of(task: Address) -> u64 {
    task.read::<u64>(block_offset!(task_faults))
        + task.read::<u64>(block_offset!(task_major_faults))
}

#[inline(always)]
pub fn note_block(task: Known, Blocking { class, object }: Blocking) -> Option<()> {
    let (naming, now_ns) = (naming_of(task)?, now_ns());
    if class & block::IS_REPEAT == 0 || naming.has_timed_out.get() == 0 {
        naming.first_try_ns.set(now_ns);
        naming.round.set(0);
    }
    if class & block::IS_REPEAT == 0 || naming.has_new_request.get() != 0 {
        naming.awaits_request.set(naming.has_new_request.get());
    }
    naming.has_new_request.set(0);
    naming.tid.set(task.ids.tid);
    naming.class.set(class);
    naming.since_ns.set(now_ns);
    naming.has_timed_out.set(0);
    // The probe on contention has noted the address of a kernel lock.
    if class & kind::MASK != kind::KERNEL_LOCK {
        naming.object.set(object);
    }
    Some(())
}

/// `waker` is the current task.
#[inline(always)]
pub fn report_at_wakeup(cpu: Cpu, waker: Known, woken: Known, task: Typed) -> Option<()> {
    let naming = naming_of(woken).filter(|naming| naming.tid.get() == woken.ids.tid)?;
    let (marks, class) = (cpu.control.context.get(), naming.class.get());
    let has_timed_out = marks & (context::TIMER | context::SOFT_TIMER) != 0;
    naming.tid.set(0);
    naming.has_timed_out.set(has_timed_out.into());
    // A periodic sleeper times out for ever, and is not named for that alone.
    let is_sleeper = has_timed_out && class & purpose::RESOURCE == 0;
    let since_ns = if is_sleeper { naming.since_ns.get() } else { naming.first_try_ns.get() };
    if now_ns().wrapping_sub(since_ns) < setting!(naming_min_ns) {
        return None;
    }
    let mut record = describe(cpu, woken, naming);
    match class & kind::MASK {
        kind::CHILD if context::is_tasks_own(marks) => {
            record.holder = waker.ids.pid;
            record.name = Address::current_task().read(offset!(task_comm));
        }
        kind::POLL
            if marks & context::SOFT != 0 && !has_timed_out && class & purpose::RESOURCE == 0 =>
        {
            socket::report(cpu, &record, Address(cpu.control.ready_socket.get()));
            return None;
        }
        _ => {}
    }
    report(cpu, &mut record, naming, task)
}

#[inline(always)]
pub fn report_ongoing(cpu: Cpu, known: Known, task: Typed, naming: &Naming) -> Option<()> {
    let mut record = describe(cpu, known, naming);
    (record.is_ongoing, record.holder) = (1, lock_owner(naming));
    report(cpu, &mut record, naming, task)
}

#[inline(always)]
fn describe(cpu: Cpu, task: Known, naming: &Naming) -> BlockedOn {
    BlockedOn {
        header: cpu.header(lifecycle::BLOCKED_ON),
        ids: task.ids,
        class: naming.class.get().into(),
        is_ongoing: 0,
        syscall: -1,
        address: 0,
        lock: lock::NONE,
        holder: 0,
        name: [0; _],
    }
}

/// Its tid, or zero.
#[inline(always)]
fn lock_owner(naming: &Naming) -> u32 {
    let address = Address(naming.object.get());
    let owner = match naming.lock.get().into() {
        _ if naming.class.get() & kind::MASK != kind::KERNEL_LOCK => 0,
        lock::MUTEX => address.read::<u64>(block_offset!(mutex_owner)) & !OWNER_FLAGS,
        lock::RWSEM => match address.read::<u64>(block_offset!(rwsem_owner)) {
            owner if owner & READER_OWNED == 0 => owner & !OWNER_FLAGS,
            _ => 0,
        },
        _ => 0,
    };
    if owner == 0 { 0 } else { Known::at(Address(owner)).map_or(0, |owner| owner.ids.tid) }
}

#[inline(always)]
fn report(cpu: Cpu, record: &mut BlockedOn, naming: &Naming, task: Typed) -> Option<()> {
    let class = record.class as u8;
    let (mut file, mut lookup, object) = (Address(0), Address(0), naming.object.get());
    let is_on_resource = class & purpose::RESOURCE != 0;
    if has_own_registers(task.read(block_offset!(task_flags))) {
        let syscall = Syscall::of(task);
        record.syscall = syscall.number();
        let entry = syscall.entry(record.syscall);
        if entry & shape::MASK == shape::PATH {
            lookup = syscall.path_lookup();
        } else if entry & HAS_DESCRIPTOR != 0
            || (class & kind::MASK == kind::POLL && is_on_resource)
        {
            let is_on_lock = class & kind::MASK == kind::KERNEL_LOCK;
            file =
                syscall.file_of(if is_on_lock { syscall.first_argument() } else { object } as u32);
        }
    }
    match class & kind::MASK {
        kind::TIMER => return None,
        kind::POLL | kind::OTHER if file.is_null() && !is_on_resource => return None,
        kind::RECLAIM | kind::STOPPED => (file, lookup) = (Address(0), Address(0)),
        kind::FUTEX => record.address = object,
        kind::KERNEL_LOCK => {
            (record.address, record.lock) = (object, naming.lock.get().into());
            let space = task.address().follow(block_offset!(task_mm));
            if record.address == space.inner(block_offset!(mm_lock)).0 {
                (record.lock, file, lookup) = (lock::MMAP, Address(0), Address(0));
            }
        }
        // The kernel counts a fault when it is over.
        kind::PAGE_FAULT if naming.faults.get() == faults_of(task.address()) => {
            file = file::mapped(Address(naming.fault_mapping.get()))
        }
        _ => {}
    }
    if class & kind::MASK == kind::DISK
        || (class & kind::MASK == kind::PAGE_FAULT && !file.is_null())
    {
        let disk = file::disk_of(file, naming, record.ids.tid);
        if !disk.is_null() {
            disk.inner(block_offset!(disk_name)).copy_to(&mut record.name);
        }
    }
    if !lookup.is_null() && block_offset!(filename_text) != ABSENT {
        file::report_given(cpu, record, lookup);
    } else if file.is_null() {
        send_off_cpu(cpu, |sent: &mut BlockedOn| *sent = *record);
    } else if type_of(file) == file_type::SOCKET {
        let socket = file.follow(block_offset!(file_private));
        socket::report(cpu, record, socket.follow(block_offset!(socket_sock)));
    } else {
        file::report(cpu, record, file);
    }
    Some(())
}
