//! The cache, as several processes see it.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tempfile::TempDir;

use crate::process::{assert_printed, check, command, path, run};

const BUMPED: &str = "[1, 1, 1, 1] on cpu";
const COMPILED: &str = "compiled in";
const HIT: &str = "cache hit";

fn settings(folder: &str) -> [(&str, &str); 2] {
    [("CROQ_DEVICE", "cpu"), ("CROQ_CACHE_DIR", folder)]
}

fn listed(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn make_old(path: &Path, hours: u64) {
    File::open(path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(3600 * hours)).unwrap();
}

#[test]
fn eight_processes_start_at_once_and_a_later_one_compiles_nothing() {
    let root = TempDir::new().unwrap();
    let cache = root.path().join("new/cache");
    let settings = settings(cache.to_str().unwrap());
    for process in [(); 8].map(|()| command("bump", &settings).spawn().unwrap()) {
        assert_printed(&process.wait_with_output().unwrap(), &[BUMPED]);
    }
    assert_eq!((listed(&cache).len(), cache.metadata().unwrap().permissions().mode() & 0o777), (1, 0o700));
    let later = run("bump", &settings);
    assert_printed(&later, &[BUMPED, HIT, "name=\"bump\""]);
    assert!(!String::from_utf8_lossy(&later.stdout).contains(COMPILED));
}

#[test]
fn threads_that_meet_on_a_cold_kernel_compile_it_once() {
    let cache = TempDir::new().unwrap();
    let log = String::from_utf8(run("crowd", &settings(path(&cache))).stdout).unwrap();
    assert!(log.contains("outcome: Ok") && log.matches(COMPILED).count() == 1 && !log.contains(HIT), "{log}");
}

#[test]
fn a_warm_up_compiles_and_does_not_launch() {
    let cache = TempDir::new().unwrap();
    check("warm", &settings(path(&cache)), &[COMPILED, "[0, 0, 0, 0]"]);
    check("bump", &settings(path(&cache)), &[HIT, BUMPED]);
}

#[test]
fn a_damaged_entry_is_a_miss_and_is_mended() {
    let cache = TempDir::new().unwrap();
    let settings = [("CROQ_DEVICE", "check"), ("CROQ_CACHE_DIR", path(&cache))];
    check("bump", &settings, &[BUMPED]);
    let damages: [fn(&mut Vec<u8>); 2] = [|bytes| bytes.truncate(bytes.len() / 2), |bytes| bytes[5000] ^= 4];
    for damage in damages {
        assert_eq!(listed(cache.path()).len(), 2, "the kernel and the checker");
        for entry in listed(cache.path()) {
            let mut bytes = fs::read(&entry).unwrap();
            damage(&mut bytes);
            fs::write(entry, bytes).unwrap();
        }
        let log = String::from_utf8(run("bump", &settings).stdout).unwrap();
        assert!(log.contains(BUMPED) && !log.contains(HIT), "{log}");
    }
    check("bump", &settings, &[BUMPED, HIT]);
}

#[test]
fn what_a_killed_writer_leaves_does_no_harm_and_is_cleared_away() {
    let cache = TempDir::new().unwrap();
    let mut writer = command("bump", &settings(path(&cache))).spawn().unwrap();
    while listed(cache.path()).is_empty() && writer.try_wait().unwrap().is_none() {
        std::thread::yield_now();
    }
    writer.kill().and_then(|()| writer.wait()).unwrap();
    check("bump", &settings(path(&cache)), &[BUMPED]);
    let [file, folder, fresh] =
        ["file", "folder", "fresh"].map(|name| cache.path().join(format!(".croq-scratch-{name}")));
    fs::write(&file, "half an entry")
        .and(fs::create_dir_all(folder.join("inner")))
        .and(fs::write(&fresh, ""))
        .unwrap();
    [&file, &folder].into_iter().for_each(|left| make_old(left, 2));
    check("zeroed", &settings(path(&cache)), &["outcome: Ok"]);
    assert_eq!([file, folder, fresh].map(|left| left.exists()), [false, false, true]);
}

#[test]
fn a_home_that_is_missing_or_cannot_be_written_is_a_warning() {
    // Not even root can make a folder in these.
    for home in ["/proc/no/such/home", "/sys", "/dev/null"] {
        let settings =
            [("CROQ_DEVICE", "cpu"), ("CROQ_CACHE_DIR", ""), ("XDG_CACHE_HOME", ""), ("HOME", home)];
        check("bump", &settings, &[BUMPED, "WARN", "cannot write to the cache", "set CROQ_CACHE_DIR"]);
    }
}

#[test]
fn what_others_can_write_is_not_trusted() {
    let cache = TempDir::new().unwrap();
    check("bump", &settings(path(&cache)), &[COMPILED]);
    fs::set_permissions(&listed(cache.path())[0], Permissions::from_mode(0o666)).unwrap();
    check("bump", &settings(path(&cache)), &[COMPILED]);
    fs::set_permissions(&cache, Permissions::from_mode(0o777)).unwrap();
    check("bump", &settings(path(&cache)), &[COMPILED]);
    check("bump", &settings(path(&cache)), &[HIT, BUMPED]);
    let own = listed(cache.path()).into_iter().find(|entry| entry.is_dir()).expect("a folder for this user");
    assert_eq!(own.metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn past_its_cap_the_entries_used_longest_ago_go() {
    let cache = TempDir::new().unwrap();
    let [device, folder] = settings(path(&cache));
    check("bump", &[device, folder], &[COMPILED]);
    make_old(&listed(cache.path())[0], 9);
    let [older, newer, foreign] =
        [&"a".repeat(32), &"b".repeat(32), "notes.txt"].map(|name| cache.path().join(name));
    for (file, hours) in [(&older, 5), (&newer, 3), (&foreign, 7)] {
        fs::write(file, vec![0; 600_000]).unwrap();
        make_old(file, hours);
    }
    check("bump", &[device, folder], &[HIT]);
    check("zeroed", &[device, folder, ("CROQ_CACHE_MB", "1")], &[COMPILED]);
    assert_eq!([&older, &newer, &foreign].map(|file| file.exists()), [false, true, true]);
    check("bump", &[device, folder], &[HIT]);
    check("blank", &[device, folder, ("CROQ_CACHE_MB", "lots")], &["Err((Setup", "CROQ_CACHE_MB is `lots`"]);
}
