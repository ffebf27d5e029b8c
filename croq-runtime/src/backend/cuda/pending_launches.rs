//! The kernels that have been launched and not yet waited for, any of which may have caused a late error.

use parking_lot::Mutex;

/// Streams that other libraries wait for are never seen to finish, so only this many are kept.
const KEPT: usize = 64;

struct PendingLaunch {
    stream: usize,
    kernel: &'static str,
    /// The number of its latest launch.
    launch: u64,
}

struct Pending {
    /// The number of the latest launch on any stream.
    latest: u64,
    /// In the order of their latest launches.
    launches: Vec<PendingLaunch>,
}

static PENDING: Mutex<Pending> = Mutex::new(Pending { latest: 0, launches: Vec::new() });

/// Records that `kernel` has been launched on `stream`.
pub(super) fn add(stream: usize, kernel: &'static str) {
    let Pending { latest, launches } = &mut *PENDING.lock();
    *latest += 1;
    let known = launches.iter().rposition(|each| each.stream == stream && std::ptr::eq(each.kernel, kernel));
    if let Some(position) = known.or((launches.len() == KEPT).then_some(0)) {
        launches.remove(position);
    }
    launches.push(PendingLaunch { stream, kernel, launch: *latest });
}

/// The number of the latest launch.
pub(super) fn latest() -> u64 {
    PENDING.lock().latest
}

/// Forgets the launches on `stream` up to the one with this number, since they have ended well.
pub(super) fn clear(stream: usize, launch: u64) {
    PENDING.lock().launches.retain(|each| each.stream != stream || each.launch > launch);
}

/// Lists the pending launches, as a line for an error's message.
pub(super) fn listed() -> String {
    let mut names: Vec<String> = Vec::new();
    for name in PENDING.lock().launches.iter().map(|each| format!("`{}`", each.kernel)) {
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
