//! The system call that a task is in, from the registers that it saved on entering the kernel.

use perfweave_abi::block::kind;
use perfweave_abi::resource::SavedRegisters;
use perfweave_abi::settings::ABSENT;

use crate::kernel::{Address, SETTINGS, Typed, block_offset, patched, setting};

#[derive(Clone, Copy)]
pub struct Syscall {
    task: Typed,
    /// Typed only where the helper found them.
    registers: Typed,
}

impl Syscall {
    /// The task [`has_own_registers`], and is the current task or is off its CPU.
    #[inline(always)]
    pub fn of(task: Typed) -> Self {
        let registers = match setting!(registers_in_stack) {
            ABSENT => task.user_registers(),
            offset => Typed(task.address().follow(block_offset!(task_stack)).inner(offset).0 as _),
        };
        Self { task, registers }
    }

    /// Returns `None` if the current task is a worker or a 32-bit program.
    #[inline(always)]
    pub fn of_current() -> Option<Self> {
        let task = Typed::current_task();
        let is_usual = has_own_registers(task.read(block_offset!(task_flags)))
            && !task.bit(block_offset!(task_is_32_bit));
        is_usual.then(|| Self::of(task))
    }

    /// Whether the call's first argument is a descriptor of `file`.
    #[inline(always)]
    pub fn is_on(self, file: Address) -> bool {
        !file.is_null() && self.file_of(self.first_argument() as u32).0 == file.0
    }

    #[inline(always)]
    pub fn register<T: Copy>(self, offset: u32) -> T {
        match setting!(registers_in_stack) {
            ABSENT => self.registers.read(offset),
            _ => self.registers.address().read(offset),
        }
    }

    /// -1 if the task came in by a fault or an interrupt.
    #[inline(always)]
    pub fn number(self) -> i32 {
        self.register(block_offset!(registers_syscall))
    }

    #[inline(always)]
    pub fn first_argument(self) -> u64 {
        self.register(block_offset!(registers_first))
    }

    #[inline(always)]
    pub fn second_argument(self) -> u64 {
        self.register(block_offset!(registers_second))
    }

    #[inline(always)]
    pub fn third_argument(self) -> u64 {
        self.register(block_offset!(registers_third))
    }

    /// Copies in two parts, because x86-64's registers end with the kernel's stack, and a read beyond that fails whole.
    #[inline(always)]
    pub fn copy_registers(self, to: &mut SavedRegisters) -> Option<()> {
        const X86_64_WORDS: usize = 21;
        let from = self.registers.address();
        from.copy_to(to.first_chunk_mut::<X86_64_WORDS>()?);
        from.inner(8 * X86_64_WORDS as u32)
            .copy_to(to.last_chunk_mut::<{ size_of::<SavedRegisters>() / 8 - X86_64_WORDS }>()?);
        Some(())
    }

    /// The kernel's state of the path that the call is looking up or opening, or null.
    #[inline(always)]
    pub fn path_lookup(self) -> Address {
        self.task.address().follow(block_offset!(task_lookup))
    }

    /// Its entry in the recorder's table, which has the numbers of 64-bit programs only.
    #[inline(always)]
    pub fn entry(self, number: i32) -> u16 {
        match SETTINGS.syscalls.get(core::hint::black_box(number as u32 as usize)) {
            Some(entry) if !self.task.bit(block_offset!(task_is_32_bit)) => patched(entry),
            _ => kind::OTHER.into(),
        }
    }

    /// The file of one of the task's descriptors, or null.
    #[inline(always)]
    pub fn file_of(self, descriptor: u32) -> Address {
        // A task that is exiting has given up its descriptors.
        let descriptors = self.task.follow(block_offset!(task_files));
        if descriptors.is_null() {
            return Address(0);
        }
        let table = descriptors.follow(block_offset!(files_table));
        if descriptor >= table.read::<u32>(block_offset!(table_size)) {
            return Address(0);
        }
        let files = Address(table.read(block_offset!(table_files)));
        Address(Address(files.0 + 8 * u64::from(descriptor)).load(0))
    }
}

/// `S_IF*`, shifted down.
pub mod file_type {
    pub const FIFO: u16 = 1;
    pub const CHARACTER_DEVICE: u16 = 2;
    pub const DIRECTORY: u16 = 4;
    pub const BLOCK_DEVICE: u16 = 6;
    pub const REGULAR: u16 = 8;
    pub const SOCKET: u16 = 12;
}

/// Zero for a null file.
#[inline(always)]
pub fn type_of(file: Address) -> u16 {
    if file.is_null() {
        return 0;
    }
    type_of_inode(Address(file.load(block_offset!(file_inode))))
}

#[inline(always)]
pub fn type_of_inode(inode: Address) -> u16 {
    if inode.is_null() { 0 } else { inode.load::<u16>(block_offset!(inode_mode)) >> 12 }
}

/// A worker of io_uring or vhost never was in user space, and has a copy of the registers of the thread that made it.
/// A kernel thread has none at all.
#[inline(always)]
pub fn has_own_registers(task_flags: u32) -> bool {
    task_flags & setting!(worker_flags) == 0
}
