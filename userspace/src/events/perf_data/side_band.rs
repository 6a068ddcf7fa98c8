//! Parses and encodes side-band records, which describe the names, forks, exits and mappings of tasks.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::attr::Attr;
use super::build_id::BuildId;
use super::cursor::{Cursor, until_nul};
use super::record::{Builder, HEADER_BYTES, Header, Origin, TaskId, kind, misc};

/// A task's name: up to 15 arbitrary bytes, padded with NULs.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    FromBytes,
    IntoBytes,
    Immutable,
)]
#[repr(transparent)]
pub struct Comm([u8; 16]);

impl Comm {
    /// The placeholder that ftrace shows for a name that it does not know.
    pub const UNKNOWN: Self = Self(*b"<...>\0\0\0\0\0\0\0\0\0\0\0");

    pub fn new(name: &[u8]) -> Self {
        let mut padded = [0; 16];
        let length = name.len().min(padded.len());
        padded[..length].copy_from_slice(&name[..length]);
        Self::from_field(padded)
    }

    /// Makes a name from a fixed-size field by zeroing every byte after the first NUL. The code avoids a loop because
    /// it runs twice for each switch.
    #[inline(always)]
    pub fn from_field(field: [u8; 16]) -> Self {
        const ONES: u128 = u128::MAX / 0xff;
        let bytes = u128::from_le_bytes(field) & (u128::MAX >> 8);
        let nul_tops = bytes.wrapping_sub(ONES) & !bytes & (ONES << 7);
        let below_first_nul = ((nul_tops & nul_tops.wrapping_neg()) >> 7) - 1;
        Self((bytes & below_first_nul).to_le_bytes())
    }

    pub fn bytes(&self) -> &[u8] {
        until_nul(&self.0)
    }

    /// Returns whether this is the name of one of perfweave's own threads.
    pub fn is_perfweave(&self) -> bool {
        self.0.starts_with(b"perfweave")
    }
}

/// The device and inode that identify a mapped file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Inode {
    pub major: u32,
    pub minor: u32,
    pub number: u64,
    /// The inode's generation, or zero if it is not known.
    pub generation: u64,
}

/// The identity of a mapped file. An MMAP2 record holds either an inode or a build id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileId {
    Inode(Inode),
    Build(BuildId),
}

/// A mapping's address range, file offset, protection and flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    pub protection: u32,
    pub flags: u32,
}

impl Span {
    pub fn is_code(&self) -> bool {
        self.protection & PROT_EXEC != 0
    }
}

pub const PROT_EXEC: u32 = 4;
pub const PROT_READ_EXEC: u32 = 5;
pub const MAP_PRIVATE: u32 = 2;
/// The name of executable memory that no file backs.
pub const ANONYMOUS: &[u8] = b"//anon";
pub const VDSO: &[u8] = b"[vdso]";
/// The name of the page in which the kernel single-steps the instructions that uprobes have replaced.
pub const UPROBES: &[u8] = b"[uprobes]";
/// The longest path that perf's own buffers hold.
const PATH_BYTES_LIMIT: usize = 4095;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mmap<'a> {
    pub task: TaskId,
    pub is_user: bool,
    pub span: Span,
    pub file: FileId,
    pub path: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SideBand<'a> {
    Comm {
        task: TaskId,
        comm: Comm,
        is_exec: bool,
    },
    /// `inherits` is false for a task that perf found already running.
    Fork {
        task: TaskId,
        parent: TaskId,
        inherits: bool,
    },
    Exit {
        task: TaskId,
        parent: TaskId,
    },
    Mmap(Mmap<'a>),
}

impl<'a> SideBand<'a> {
    /// Parses a side-band record. Returns `None` if the record is of another kind, or is too short for its kind.
    pub fn parse(record: &'a [u8], attr: &Attr) -> Option<Self> {
        let header = Header::of(record)?;
        let end = record.len().checked_sub(Origin::trailer_bytes(attr))?;
        let mut body = Cursor::new(record.get(HEADER_BYTES..end)?);
        Some(match header.kind {
            kind::COMM => Self::Comm {
                task: body.read()?,
                comm: Comm::new(body.rest()),
                is_exec: header.misc & misc::COMM_EXEC != 0,
            },
            kind::FORK | kind::EXIT => {
                let [pid, parent_pid, tid, parent_tid] = body.read::<[u32; 4]>()?;
                let (task, parent) =
                    (TaskId { pid, tid }, TaskId { pid: parent_pid, tid: parent_tid });
                match header.kind {
                    kind::FORK => {
                        Self::Fork { task, parent, inherits: header.misc & misc::FORK_EXEC == 0 }
                    }
                    _ => Self::Exit { task, parent },
                }
            }
            kind::MMAP | kind::MMAP2 => Self::Mmap(Mmap::parse(header, body)?),
            _ => return None,
        })
    }

    pub fn task(&self) -> TaskId {
        match *self {
            Self::Comm { task, .. } | Self::Fork { task, .. } | Self::Exit { task, .. } => task,
            Self::Mmap(mmap) => mmap.task,
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>, origin: &Origin, attr: &Attr) {
        let fork_or_exit = |out, kind, misc, task: TaskId, parent: TaskId| {
            let ids = [task.pid, parent.pid, task.tid, parent.tid];
            Builder::new(out, kind, misc).put(&ids).put(&origin.time_ns)
        };
        let record = match *self {
            Self::Comm { task, comm, is_exec } => {
                let misc = if is_exec { misc::COMM_EXEC } else { 0 };
                Builder::new(out, kind::COMM, misc).put(&task).text(comm.bytes())
            }
            Self::Fork { task, parent, inherits } => fork_or_exit(
                out,
                kind::FORK,
                if inherits { 0 } else { misc::FORK_EXEC },
                task,
                parent,
            ),
            Self::Exit { task, parent } => fork_or_exit(out, kind::EXIT, 0, task, parent),
            Self::Mmap(mmap) => mmap.encode(out),
        };
        record.finish_with_trailer(origin, attr);
    }
}

impl<'a> Mmap<'a> {
    fn parse(header: Header, mut body: Cursor<'a>) -> Option<Self> {
        let task = body.read()?;
        let [start, length, file_offset] = body.read::<[u64; 3]>()?;
        let mut file = FileId::Inode(Inode::default());
        let is_data = header.misc & misc::MMAP_DATA != 0;
        let (mut protection, mut flags) = (if is_data { 1 } else { PROT_READ_EXEC }, MAP_PRIVATE);
        if header.kind == kind::MMAP2 {
            let inode: Inode = body.read()?;
            let bytes = inode.as_bytes();
            let build_id = BuildId::new(&bytes[4..][..usize::from(bytes[0]).min(20)]);
            let build_id = build_id.filter(|_| header.misc & misc::MMAP_BUILD_ID != 0);
            file = build_id.map_or(FileId::Inode(inode), FileId::Build);
            [protection, flags] = body.read::<[u32; 2]>()?;
        }
        Some(Self {
            task,
            is_user: header.misc & misc::MODE_MASK != misc::KERNEL,
            span: Span { start, end: start.saturating_add(length), file_offset, protection, flags },
            file,
            path: until_nul(body.rest()),
        })
    }

    fn encode<'b>(&self, out: &'b mut Vec<u8>) -> Builder<'b> {
        let Span { start, end, file_offset, protection, flags } = self.span;
        let begin = |out, kind, misc| {
            Builder::new(out, kind, misc).put(&self.task).put(&[start, end - start, file_offset])
        };
        let user = misc::USER | if self.span.is_code() { 0 } else { misc::MMAP_DATA };
        let record = match self.file {
            // Kernel mappings are written as MMAP, because `perf sched timehist` reads only that older kind.
            _ if !self.is_user => begin(out, kind::MMAP, misc::KERNEL),
            FileId::Inode(inode) => {
                begin(out, kind::MMAP2, user).put(&inode).put(&[protection, flags])
            }
            FileId::Build(id) => begin(out, kind::MMAP2, user | misc::MMAP_BUILD_ID)
                .put(&(id.bytes().len() as u32))
                .put(id.padded())
                .put(&[protection, flags]),
        };
        record.text(&self.path[..self.path.len().min(PATH_BYTES_LIMIT)])
    }
}

/// An address range of kernel code: the kernel image, a module or a BPF program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelCode {
    pub name: Vec<u8>,
    pub start: u64,
    pub end: u64,
}

/// The kernel image's name. An MMAP record appends the name of the symbol at its start.
pub const KERNEL_NAME: &[u8] = b"[kernel.kallsyms]";

/// The flag of a KSYMBOL record which says that the symbol has been removed.
pub const KSYMBOL_UNREGISTERED: u16 = 1;

impl KernelCode {
    /// Returns the code that a KSYMBOL record registers, or `None` for any other record and for a removal.
    pub fn of_ksymbol(record: &[u8]) -> Option<Self> {
        let mut body = Cursor::new(record);
        body.read::<Header>().filter(|header| header.kind == kind::KSYMBOL)?;
        let (start, bytes, [_kind, flags]) = (body.u64()?, body.u32()?, body.read::<[u16; 2]>()?);
        let (name, end) = (until_nul(body.rest()).to_vec(), start.saturating_add(bytes.into()));
        (flags & KSYMBOL_UNREGISTERED == 0).then_some(Self { name, start, end })
    }

    pub fn encode_as_mapping(&self, out: &mut Vec<u8>, origin: &Origin, attr: &Attr) {
        let Self { start, end, .. } = *self;
        // perf relocates the kernel's symbols by the address that it finds in the file offset.
        let file_offset = if self.name.starts_with(KERNEL_NAME) { start } else { 0 };
        let mmap = Mmap {
            task: TaskId { pid: TaskId::NO_ID, tid: 0 },
            is_user: false,
            span: Span { start, end, file_offset, protection: PROT_READ_EXEC, flags: MAP_PRIVATE },
            file: FileId::Inode(Inode::default()),
            path: &self.name,
        };
        mmap.encode(out).finish_with_trailer(origin, attr);
    }

    pub fn encode_as_bpf_symbol(&self, out: &mut Vec<u8>, origin: &Origin, attr: &Attr) {
        const KIND_BPF_AND_NO_FLAGS: [u16; 2] = [1, 0];
        Builder::new(out, kind::KSYMBOL, 0)
            .put(&self.start)
            .put(&((self.end - self.start) as u32))
            .put(&KIND_BPF_AND_NO_FLAGS)
            .text(&self.name)
            .finish_with_trailer(origin, attr);
    }
}

pub fn encode_lost(out: &mut Vec<u8>, records: u64, origin: &Origin, attr: &Attr) {
    Builder::new(out, kind::LOST, 0).put(&[origin.id, records]).finish_with_trailer(origin, attr);
}
