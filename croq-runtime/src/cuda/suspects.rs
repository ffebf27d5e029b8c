//! The kernels that have been launched and not yet waited for, any of which may have caused a late error.

use std::sync::Mutex;

use crate::device::lock;

/// Streams that other libraries wait for are never seen to finish, so only this many are kept.
const KEPT: usize = 64;

struct Suspect {
    stream: usize,
    kernel: &'static str,
    /// The number of its latest launch.
    launch: u64,
}

/// The latest last.
static SUSPECTS: Mutex<(u64, Vec<Suspect>)> = Mutex::new((0, Vec::new()));

pub(super) fn add(stream: usize, kernel: &'static str) {
    let (launches, all) = &mut *lock(&SUSPECTS);
    *launches += 1;
    let known = all.iter().rposition(|each| each.stream == stream && std::ptr::eq(each.kernel, kernel));
    if let Some(at) = known.or((all.len() == KEPT).then_some(0)) {
        all.remove(at);
    }
    all.push(Suspect { stream, kernel, launch: *launches });
}

/// The number of the latest launch.
pub(super) fn latest() -> u64 {
    lock(&SUSPECTS).0
}

/// The launches on `stream` up to this one have ended well.
pub(super) fn clear(stream: usize, launch: u64) {
    lock(&SUSPECTS).1.retain(|each| each.stream != stream || each.launch > launch);
}

/// A line for an error's message.
pub(super) fn listed() -> String {
    let mut names: Vec<String> = Vec::new();
    for name in lock(&SUSPECTS).1.iter().map(|each| format!("`{}`", each.kernel)) {
        names.retain(|known| *known != name);
        names.push(name);
    }
    match &names[..] {
        [] => "\nNo kernel of croqtile was launched since the last wait.".to_string(),
        [only] => format!("\nLaunched since the last wait: {only}."),
        _ => format!(
            "\nLaunched since the last wait, the latest last: {}. Set CROQ_SYNC=1 to find the culprit.",
            names.join(", ")
        ),
    }
}
