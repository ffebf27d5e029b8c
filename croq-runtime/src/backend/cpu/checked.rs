//! The checked device: it drives `checker.cpp` through one launch, and puts what that finds into words.

use std::ffi::c_void;

use croq_core::plan::{Launch, Shared};
use libloading::Library;
use once_cell::sync::OnceCell;

use super::compiler::{self, Exceptions};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::shape::coordinates;

/// For each of the first kinds in `notes.hpp`, what a thread does, and how a sentence goes on to name the element.
const ACTIONS: [(&str, &str); 11] = [
    ("reads", "it"),
    ("writes", "it"),
    ("updates", "it atomically"),
    ("starts a copy", "from it"),
    ("starts a copy", "into it"),
    ("starts a TMA load", "from it"),
    ("starts a TMA load", "into it"),
    ("starts a TMA store", "from it"),
    ("starts a TMA store", "into it"),
    ("starts a WGMMA", "that reads it"),
    ("writes", "it"),
];

/// What the checker must know of a launch, beside its descriptor.
pub(crate) struct Subject<'a> {
    /// The places in the source that kernels report by number.
    pub sites: &'a [String],
    pub outputs: Vec<Output>,
}

/// Global memory that a launch writes.
#[derive(Clone)]
pub(crate) struct Output {
    pub name: String,
    pub address: u64,
    /// The bytes from its first element through its last, with any gaps.
    pub bytes: u64,
    pub element_bytes: u32,
    pub dims: Vec<usize>,
    pub strides: Vec<usize>,
}

impl Output {
    /// The index along each axis of the element at `offset`, unless that lies in a gap.
    fn coordinates(&self, mut offset: usize) -> Option<Vec<usize>> {
        let mut axes: Vec<usize> = (0..self.dims.len()).filter(|&axis| self.dims[axis] > 1).collect();
        axes.sort_by_key(|&axis| self.strides[axis]);
        let mut index = vec![0; self.dims.len()];
        for axis in axes.into_iter().rev() {
            index[axis] = Some(offset / self.strides[axis]).filter(|&at| at < self.dims[axis])?;
            offset %= self.strides[axis];
        }
        (offset == 0).then_some(index)
    }
}

pub(super) type Note = unsafe extern "C" fn(*mut c_void, u32, u32, u32, u64, u64) -> bool;

/// `Stamp` in `clocks.hpp`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Access {
    group: u32,
    /// Counted through the group's blocks.
    thread: u32,
    site: u32,
    kind: u32,
    clock: [u32; 2],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Finding {
    problem: u32,
    earlier: Access,
    later: Access,
    address: u64,
}

struct Functions {
    new: unsafe extern "C" fn() -> *mut c_void,
    free: unsafe extern "C" fn(*mut c_void),
    watch: unsafe extern "C" fn(*mut c_void, u64, u64, u32, bool, bool),
    start_group: unsafe extern "C" fn(*mut c_void, u32, u32),
    note: Note,
    finding: unsafe extern "C" fn(*mut c_void, bool) -> *const Finding,
    _library: Library,
}

fn functions() -> Result<&'static Functions> {
    static BUILT: OnceCell<Functions> = OnceCell::new();
    BUILT.get_or_try_init(|| {
        const SOURCE: [&str; 5] = [
            include_str!("export.hpp"), include_str!("notes.hpp"),
            include_str!("clocks.hpp"),
            include_str!("handovers.hpp"),
            include_str!("checker.cpp"),
        ];
        let library = compiler::build(&SOURCE.concat(), Exceptions::Off)?;
        macro_rules! symbol {
            ($name:literal) => {
                // SAFETY: the field has the type that `checker.cpp` gives it, and the library stays loaded beside it.
                *unsafe { library.get($name) }.map_err(|error| Error::new(ErrorKind::Compile, format!("the checker is incomplete: {error}")))?
            };
        }
        Ok(Functions {
            new: symbol!("checker_new"),
            free: symbol!("checker_free"),
            watch: symbol!("checker_watch"),
            start_group: symbol!("checker_start_group"),
            note: symbol!("checker_note"),
            finding: symbol!("checker_finding"),
            _library: library,
        })
    })
}

pub(super) struct Checker<'a> {
    functions: &'static Functions,
    state: *mut c_void,
    subject: Subject<'a>,
    launch: &'a Launch,
    /// Where the shared memory of each block of a group starts.
    blocks: Vec<u64>,
}

impl<'a> Checker<'a> {
    pub fn new(subject: Subject<'a>, launch: &'a Launch, blocks: Vec<u64>) -> Result<Checker<'a>> {
        let functions = functions()?;
        // SAFETY: the state is live until this is dropped, and the checker only compares the addresses that it is given.
        unsafe {
            let state = (functions.new)();
            let granule = launch.shared.iter().map(|each| each.element_bytes).min().unwrap_or(1);
            // C++ may have written what it has a pointer to. The first region that holds an address counts.
            for &start in &blocks {
                for Shared { bytes, .. } in launch.shared.iter().filter(|each| each.is_exposed) {
                    (functions.watch)(
                        state,
                        start + u64::from(bytes.start),
                        bytes.len() as u64,
                        granule,
                        true,
                        false,
                    );
                }
                (functions.watch)(state, start, launch.shared_bytes.into(), granule, true, true);
            }
            for output in &subject.outputs {
                (functions.watch)(state, output.address, output.bytes, output.element_bytes, false, false);
            }
            Ok(Checker { functions, state, subject, launch, blocks })
        }
    }

    /// What a kernel calls, and its first argument.
    pub fn hook(&self) -> (Note, *mut c_void) {
        (self.functions.note, self.state)
    }

    /// The place in the source that has this number.
    pub fn site(&self, site: usize) -> Option<&str> {
        self.subject.sites.get(site).map(String::as_str)
    }

    pub fn start_group(&self, group: u64) {
        // SAFETY: the state is live.
        unsafe {
            (self.functions.start_group)(
                self.state,
                group as u32,
                self.blocks.len() as u32 * self.launch.threads,
            )
        }
    }

    /// Fails with the first problem among the accesses so far.
    pub fn check_accesses(&self) -> Result<()> {
        self.verdict(false)
    }

    /// As [`Checker::check_accesses`], and also fails if the group, which has ended, has left a load in flight.
    pub fn check_ended_group(&self) -> Result<()> {
        self.verdict(true)
    }

    fn verdict(&self, has_group_ended: bool) -> Result<()> {
        // SAFETY: the state is live, and the result points into it.
        let Finding { problem, earlier, later, address } =
            unsafe { *(self.functions.finding)(self.state, has_group_ended) };
        let doing = |access: Access, action: &str| -> String {
            let first_block = u64::from(access.group) * self.blocks.len() as u64;
            let block = first_block + u64::from(access.thread / self.launch.threads);
            let thread = access.thread % self.launch.threads;
            let site = self.site(access.site as usize).unwrap_or("?");
            format!("\n  {site}: thread {thread} of block {block} {action}")
        };
        let describe = |access: Access| -> String {
            let (action, object) = ACTIONS[access.kind as usize];
            doing(access, &format!("{action} {object}"))
        };
        let message = match problem {
            0 => return Ok(()),
            1 if earlier.group != later.group => format!(
                "there is a race on {}, between blocks:{}{}",
                self.element(address),
                describe(earlier),
                describe(later)
            ),
            1 => format!(
                "there is a race on {}, since no barrier, event or wait orders these:{}{}",
                self.element(address),
                describe(earlier),
                describe(later)
            ),
            2 => format!(
                "there is a race on {}, since no proxy fence stands between these:{}{}",
                self.element(address),
                describe(earlier),
                describe(later)
            ),
            4 => format!(
                "there is a race on {}, whose next phase may pass before a waiter has seen this one:{}{}",
                self.element(address),
                doing(earlier, "waits for it"),
                doing(later, "triggers it again")
            ),
            3 => format!("{} is uninitialised:{}", self.element(address), describe(later)),
            _ => format!(
                "a block leaves with a load in flight, since nothing waits for {}:{}",
                self.element(address),
                doing(later, ACTIONS[later.kind as usize].0)
            ),
        };
        Err(Error::new(ErrorKind::Fault, message))
    }

    fn element(&self, address: u64) -> String {
        let offset_from = |start: u64, bytes: u64| -> Option<u64> {
            address.checked_sub(start).filter(|offset| *offset < bytes)
        };
        if let Some(offset) =
            self.blocks.iter().find_map(|&start| offset_from(start, self.launch.shared_bytes.into()))
        {
            return shared_element(self.launch, offset as u32);
        }
        let in_output = |output: &Output| -> Option<String> {
            let index = offset_from(output.address, output.bytes)? / u64::from(output.element_bytes);
            Some(format!("element {:?} of `{}`", output.coordinates(index as usize)?, output.name))
        };
        self.subject.outputs.iter().find_map(in_output).unwrap_or_default()
    }
}

impl Drop for Checker<'_> {
    fn drop(&mut self) {
        // SAFETY: it is live, and no kernel runs any more.
        unsafe { (self.functions.free)(self.state) }
    }
}

/// The element or the event at this byte of a block's shared memory. Buffers that share the byte are all named.
pub(super) fn shared_element(launch: &Launch, offset: u32) -> String {
    let describe = |Shared { name, bytes, element_bytes, pitch, shape, swizzle, .. }: &Shared| -> String {
        let byte = offset - bytes.start;
        let element = (byte ^ ((byte >> 3) & swizzle.saturating_sub(16))) / element_bytes;
        let name = if bytes.len() as u32 > pitch * element_bytes {
            format!("`{name}[{}]`", element / pitch)
        } else {
            format!("`{name}`")
        };
        let Some(&row) = shape.last() else { return name };
        // A swizzled buffer is cut into panels, each with its columns of every row.
        let width = if *swizzle == 0 { row } else { swizzle / element_bytes };
        let rows = shape.iter().product::<u32>() / row;
        let panel = element % pitch / (width * rows);
        let within = element % pitch % (width * rows);
        let index = within / width * row + panel * width + within % width;
        let extents: Vec<usize> = shape.iter().map(|&extent| extent as usize).collect();
        format!("element {:?} of {name}", coordinates(index as usize, &extents))
    };
    launch
        .shared
        .iter()
        .filter(|each| each.bytes.contains(&offset))
        .map(describe)
        .collect::<Vec<String>>()
        .join(", which is also ")
}
