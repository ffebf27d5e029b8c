//! The command, as its users run it. `CROQ_DEVICE` picks where the programs run.
#![cfg(unix)]

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

const GATHER: &str = "__co__ s32 [1] pick(s32 [N] x, s32 [1] at) {
  s32 [1] y;
  parallel by 1 y.at(0) = x.at(at.at(0));
  return y;
}
int main(int, char** arguments) {
  int x[3] = {5, 6, 7}, at[1] = {atoi(arguments[1])};
  const int picked = pick(croq::make_spanview(x), croq::make_spanview(at))[0];
  printf(\"picked %d\\n\", picked);
}
";

const RACE: &str = "__co__ void clash(s32 [3]& x) { parallel b by 2 : block x.at(x.at(1 + b)) = b + 1; }
int main() { int x[3] = {}; clash(croq::make_spanview(x)); puts(\"done\"); }";

const UNLIKE_POSITIONS: &str = "__co__ void k(s8 [16, 32] a, s8 [8, 64] b, s32 [16, 8]& c) {
  parallel by 1 : group {
    local u32 [16, 2] positions;
    sum = mma.fill 0;
    parallel t by 32 : thread positions.at(0, 0) = t;
    mma.row.row.sp sum, a, b, positions;
    mma.store sum, c;
  }
}
int main() {}";

/// A folder to work in.
struct Desk(TempDir);

/// What a process gave.
struct Outcome {
    code: Option<i32>,
    out: String,
    err: String,
}

impl Desk {
    fn with(files: &[(&str, &str)]) -> Desk {
        let desk = Desk(TempDir::new().unwrap());
        for (name, text) in files {
            let path = desk.0.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
        }
        desk
    }

    fn start(&self, program: &Path, arguments: &[&str], variables: &[(&str, &str)]) -> Outcome {
        let mut command = Command::new(program);
        let output =
            command.args(arguments).envs(variables.iter().copied()).current_dir(&self.0).output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Outcome { code: output.status.code(), out, err }
    }

    fn croqtile_with(&self, arguments: &[&str], variables: &[(&str, &str)]) -> Outcome {
        let command = std::env::var_os("CROQTILE").unwrap_or(env!("CARGO_BIN_EXE_croqtile").into());
        self.start(Path::new(&command), arguments, variables)
    }

    fn croqtile(&self, arguments: &[&str]) -> Outcome {
        self.croqtile_with(arguments, &[])
    }

    fn run(&self, name: &str, arguments: &[&str], variables: &[(&str, &str)]) -> Outcome {
        self.start(&self.0.path().join(name), arguments, variables)
    }

    /// `source` is a path from this crate's folder.
    #[cfg(target_os = "linux")]
    fn build_mock(&self, source: &str, library: &str, flags: &str) {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(source);
        let mut arguments = vec!["-shared", "-fPIC", source.to_str().unwrap(), "-o", library];
        arguments.extend(flags.split(' '));
        self.start(Path::new("c++"), &arguments, &[]).is(0, &[]);
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}

impl Outcome {
    #[track_caller]
    fn is(self, code: i32, parts: &[&str]) -> Outcome {
        let all = format!("{}{}", self.out, self.err);
        assert!(
            self.code == Some(code) && parts.iter().all(|part| all.contains(part)),
            "{:?}, and not {code} with {parts:?}:\n{all}",
            self.code
        );
        self
    }
}

#[test]
fn a_program_is_built_and_runs_wherever_its_files_are_called() {
    let (source, output) = ("mes essais/noyau é e\u{301} \"1\".co", "mes essais/résultat final");
    let desk = Desk::with(&[(source, GATHER)]);
    assert_eq!(desk.croqtile(&[source, "-o", output]).is(0, &[]).err, "");
    desk.run(output, &["2"], &[]).is(0, &["picked 7"]);
    desk.run(output, &["3"], &[]).is(1, &[&format!("error: `pick`: {source}:3: index 3 is out of bounds")]);
    desk.run(output, &["0"], &[("CROQ_DEVICE", "abacus")]).is(1, &["error: CROQ_DEVICE is `abacus`"]);
}

#[test]
fn tensors_that_overlap_give_what_the_statements_mean_or_an_error() {
    let desk = Desk::with(&[("k.co", include_str!("programs/overlaps.co"))]);
    desk.croqtile(&["k.co"]).is(0, &[]);
    desk.run("a.out", &["right"], &[]).is(0, &[]);
    desk.run("a.out", &["right"], &[("CROQ_DEVICE", "check")]).is(0, &[]);
    for (scenario, cause) in [
        ("both_on_the_device", "overlap in memory, and both are written"),
        ("both_on_the_host", "overlap in memory, and both are written"),
        ("chain", "may read through `from` what it has written through `to`"),
        ("empty", "out of bounds"),
        ("past_the_end", "cudaMalloc gave only 0"),
        ("freed", "memory that cudaFree has freed"),
    ] {
        desk.run("a.out", &[scenario], &[]).is(1, &[cause]);
    }
}

#[test]
fn host_code_has_its_api_and_the_macros_of_the_file() {
    let desk = Desk::with(&[
        ("k.co", include_str!("programs/host_api.co")),
        ("inc/settings.h", include_str!("programs/settings.h")),
    ]);
    desk.croqtile(&["k.co"]).is(1, &["`settings.h` is not beside this file; name its folder with `-I`"]);
    assert_eq!(
        desk.croqtile(&["k.co", "-Iinc", "-DSTEP=5", "-D", "WIDTH=8", "-t", "cute"]).is(0, &[]).err,
        ""
    );
    desk.run("a.out", &["last word"], &[])
        .is(7, &["resident 767", "16 bytes are asked for", "gave only 12", "   8 last word"]);
}

#[test]
fn host_code_gets_a_tuple_of_results_from_a_function_that_solves_its_shapes() {
    let desk = Desk::with(&[("k.co", include_str!("programs/results.co"))]);
    desk.croqtile(&["k.co"]).is(0, &[]);
    desk.run("a.out", &["4"], &[]).is(0, &["sums 3 7, products 2 12, 2 pairs"]);
    desk.run("a.out", &["3"], &[]).is(1, &["`pairs` has shape [3], but is declared [P * 2]"]);
}

#[test]
fn sparse_operands_are_packed_as_kernels_take_them_and_a_wrong_product_is_caught() {
    let desk = Desk::with(&[("k.co", include_str!("programs/sparse.co"))]);
    desk.croqtile(&["k.co", "-t", "cpu", "-g", "-v"])
        .is(0, &["note: compiled `product`, which needs sm_90a", "\"-g\""]);
    let outcome = desk.run("a.out", &[], &[]);
    assert!(
        outcome.code != Some(0)
            && outcome.out == "right\nright\n"
            && outcome.err.starts_with("element [63, 7] is"),
        "{}",
        outcome.err
    );
}

#[test]
fn a_warp_multiplies_what_the_sparse_policies_pack() {
    let desk = Desk::with(&[("k.co", include_str!("programs/sparse_warps.co"))]);
    desk.croqtile(&["k.co"]).is(0, &[]);
    // An older card has no multiply of 8-bit floats.
    desk.run("a.out", &[], &[("CROQ_ARCH", "")]).is(0, &["e4m3 e5m2 s8 f16 words bytes"]);
}

#[test]
fn global_functions_are_launched_as_in_cuda() {
    let desk = Desk::with(&[("k.co", include_str!("programs/launches.co"))]);
    assert_eq!(desk.croqtile(&["k.co"]).is(0, &[]).err, "");
    for variables in [&[][..], &[("CROQ_DEVICE", "check")]] {
        desk.run("a.out", &["right"], variables).is(0, &["3 launches, cudaSuccess"]);
    }
    for (scenario, cause) in [
        ("host_pointer", "`narrow`: argument 1: it points to the host's memory"),
        ("freed", "is in memory that cudaFree has freed"),
        ("large_block", "`count_launch`: its block is (2048, 1, 1)"),
    ] {
        desk.run("a.out", &[scenario], &[]).is(1, &[cause]);
    }
    desk.croqtile(&["-DWITH_ADDRESS", "k.co"]).is(0, &[]);
    desk.run("a.out", &["right"], &[]).is(1, &["the types of the numbers in `WithAddress<"]);
}

#[test]
fn streams_keep_their_order_and_graphs_replay() {
    let desk = Desk::with(&[("k.co", include_str!("programs/graphs.co"))]);
    assert_eq!(desk.croqtile(&["k.co"]).is(0, &[]).err, "");
    for variables in [&[][..], &[("CROQ_DEVICE", "check")]] {
        desk.run("a.out", &[], variables).is(0, &["right"]);
    }
    for (scenario, cause) in [
        ("wait", "`cudaStreamSynchronize` cannot be part of a graph"),
        ("read", "`cudaMemcpy` cannot be part of a graph"),
        ("default_stream", "`gather`: the default stream cannot be used while"),
        ("host_tensor", "`scale`: `x`: a graph cannot use a tensor of the host's"),
        ("result", "`first`: a graph cannot return a result"),
        ("shape", "but 5 in `to`"),
        ("twice", "is capturing a graph already"),
        ("not_begun", "no capture has begun"),
        ("freed", "a graph uses memory that cudaFree has freed"),
        ("fault", "index 1000 is out of bounds"),
    ] {
        desk.run("a.out", &[scenario], &[]).is(1, &[cause]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_driver_gets_each_piece_of_work_on_its_stream_and_in_order() {
    let desk = Desk::with(&[("k.co", include_str!("programs/traced.co"))]);
    desk.build_mock("tests/tracing_driver.cpp", "libcuda.so", "-std=c++17");
    desk.build_mock("../tests/host/mock_nvrtc.cpp", "nvrtc.so", "-DMAJOR=13 -DMINOR=0 -DARCHS=80,90");
    desk.croqtile(&["k.co"]).is(0, &[]);
    let folder = desk.0.path().to_str().unwrap();
    let machine = [("LD_LIBRARY_PATH", folder), ("CROQ_NVRTC", "./nvrtc.so"), ("CROQ_CACHE_DIR", "cache")];
    let settings = [("CROQ_DEVICE", "cuda"), ("CROQ_ARCH", ""), ("CROQ_SYNC", "")];
    let variables = [machine, settings].concat();
    for order in ["event", "implicit", "host_waits", "host_asks"] {
        let faulty = [&variables[..], &[("FAULTY", "1")]].concat();
        desk.run("a.out", &[order], &faulty).is(1, &["`follow`", "out of bounds"]);
    }
    let trace = desk.run("a.out", &[], &variables).is(0, &[]).out;
    let trace =
        trace.replace("mock NVRTC 13.0 is loaded\n", "").replace("mock NVRTC 13.0 builds sm_90a\n", "");
    // Stream 0 is the default one, 1 blocks and 2 does not. The runtime captures on streams of its own.
    let expected = [
        "implicit [0 launches][1 after 0][1 launches][1 launches][2 launches][0 after 1][0 launches][0 launches]",
        "sized [2 launches]",
        "event [1 after 0][1 after 2][1 launches]",
        "capture ",
        "instance [3 begins][3 sets][3 launches][3 copies][3 launches][3 ends]",
        "replay [2 replays][2 replays]",
        "elsewhere [1 after 2][4 begins][4 sets][4 launches][4 copies][4 launches][4 ends][1 replays][2 after 1][2 replays]",
        "cudaSuccess",
    ];
    assert_eq!(trace.lines().skip(1).collect::<Vec<&str>>(), expected);
}

#[test]
fn the_same_program_runs_checked() {
    let desk = Desk::with(&[("k.co", RACE)]);
    desk.croqtile(&["k.co"]).is(0, &[]);
    desk.run("a.out", &[], &[("CROQ_DEVICE", "cpu")]).is(0, &["done"]);
    desk.run("a.out", &[], &[("CROQ_DEVICE", "check")])
        .is(1, &["error: `clash`: there is a race on element [0] of `x`", "k.co:1"]);
}

#[test]
fn a_failed_build_says_where_and_leaves_the_old_output() {
    let device_code = "__device__ int f() {\n  return missing;\n}\n__co__ void k(s32 [1] x) { parallel by 1 x.at(0) = call f(); }\nint main() {}";
    let cases: [(&str, &[&str]); 9] = [
        ("template <class... A, class T> __global__ void k(T, A...) {}", &["k.co:1:23", "put the pack last"]),
        (
            "template <int N, bool B = N < 4, int M = 1> __global__ void k() {}",
            &["k.co:1:18", "in parentheses"],
        ),
        (&GATHER.replace("x.at(at", "z.at(at"), &["error: ", "`z`", " --> k.co:3:27", "3 |   parallel", "^"]),
        (&GATHER.replace("atoi", "atoj"), &["k.co:7:", "atoj", "rejects the host code of `k.co`"]),
        (device_code, &["k.co:2:", "missing"]),
        ("int main() {}\n__global__ void plain() { missing(); }", &["k.co:2:", "missing"]),
        (
            "__global__ void k(int) {}\n__global__ void k(float) {}\nint main() {}",
            &["k.co:2:17", "rename one"],
        ),
        (UNLIKE_POSITIONS, &["k.co:6:", "may differ between the threads of a `group`"]),
        ("void helper();\nint main() { helper(); }", &["helper"]),
    ];
    for (source, parts) in cases {
        let desk = Desk::with(&[("k.co", source), ("a.out", "the old one")]);
        desk.croqtile(&["k.co", "-t", "cpu"]).is(1, parts);
        assert_eq!(
            (desk.read("a.out"), fs::read_dir(&desk.0).unwrap().count()),
            ("the old one".to_string(), 2)
        );
    }
}

#[test]
fn diagnostics_come_as_json_on_request() {
    let desk = Desk::with(&[
        ("kernel.co", &GATHER.replace("x.at(at", "z.at(at")),
        ("host.co", &GATHER.replace("atoi", "atoj")),
    ]);
    for (file, line) in [("kernel.co", 3), ("host.co", 7)] {
        let printed = desk.croqtile(&[file, "--error-format=json"]).is(1, &[]).err;
        let all: Vec<serde_json::Value> =
            printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(
            (&all[0]["level"], &all[0]["file"], &all[0]["line"]),
            (&"error".into(), &file.into(), &line.into())
        );
    }
    desk.croqtile(&["--error-format", "json", "--what"]).is(2, &["{\"level\":\"error\""]);
}

#[test]
fn each_mistake_is_one_clear_line() {
    let desk =
        Desk::with(&[("k.co", GATHER), ("folder/x", ""), ("image.co", "\u{7f}ELF\0\0"), ("empty.co", "")]);
    let cases: [(&[&str], i32, &str); 17] = [
        (&["k.co", "-o", "empty.co"], 1, "`empty.co` is a source"),
        (&["gone.co"], 1, "cannot read `gone.co`: No such file"),
        (&["folder"], 1, "cannot read `folder`: it is a folder"),
        (&["image.co"], 1, "it is a binary file"),
        (&["/dev/zero"], 1, "it is a binary file"),
        (&["empty.co"], 1, "has no `main`"),
        (&["k.co", "-o", "nowhere/k"], 1, "cannot write `nowhere/k`: its folder does not exist"),
        (&["k.co", "-o", "/proc/k"], 1, "cannot write `/proc/k`"),
        (&["k.co", "-o", "folder"], 1, "cannot write `folder`: it is a folder"),
        (&["k.co", "-es", "-o", "./k.co"], 1, "`./k.co` is a source, and would be lost"),
        (&["k.co", "-gs"], 2, "there is no option `-gs`"),
        (&["k.co", "--verbos"], 2, "did you mean `--verbose`?"),
        (&["k.co", "-t", "tpu"], 2, "it takes cuda, cute, cpu"),
        (&["k.co", "-arch=hopper"], 2, "such as `sm_80`"),
        (&["k.co", "-D1=2"], 2, "write NAME or NAME=value"),
        (&["k.co", "k.co"], 2, "one argument too many"),
        (&[], 2, "no source is named"),
    ];
    for (arguments, code, cause) in cases {
        let outcome = desk.croqtile(arguments).is(code, &[cause]);
        assert!(outcome.err.starts_with("error: ") && outcome.err.lines().count() == 1, "{}", outcome.err);
    }
    assert_eq!(desk.read("k.co"), GATHER);
}

#[test]
fn sources_are_written_instead_of_a_program() {
    let desk = Desk::with(&[
        ("k.co", include_str!("programs/host_api.co")),
        ("settings.h", include_str!("programs/settings.h")),
        ("g.co", GATHER),
    ]);
    desk.croqtile(&["-es", "-t", "cuda", "k.co", "-o", "k.cu"]).is(0, &[]);
    let cuda = desk.read("k.cu");
    assert!(
        ["total_kernel(", "scaled_f16_kernel(", "scaled_s64_kernel(", "int from_lane("]
            .iter()
            .all(|part| cuda.matches(part).count() == 1)
            && !cuda.contains("main("),
        "{cuda}"
    );
    desk.croqtile(&["-es", "-t", "cpu", "k.co", "-o", "k.cpp"]).is(0, &[]);
    desk.start(Path::new("c++"), &["-std=c++17", "-fsyntax-only", "k.cpp"], &[]).is(0, &[]);
    let expanded = desk
        .croqtile(&["-E", "k.co", "-DSTEP=9"])
        .is(0, &["lost.at(b) += 9;", "resident.at(b) += 9;", "T [M, 4] x"])
        .out;
    assert!(
        expanded.contains("\"cudaFree(early) == cudaSuccess && cudaFree(early) == cudaErrorInvalidValue\"")
            && !expanded.contains("#define"),
        "{expanded}"
    );
    let guards = |level: &str| -> bool {
        desk.croqtile(&["-es", "g.co", level]).is(0, &["pick_kernel"]).out.contains("croq::in_bounds")
    };
    assert_eq!(["-rtc=none", "-rtc=entry", "-rtc=high", "-v"].map(guards), [false, false, true, true]);
}

#[test]
#[ignore = "needs nvcc"]
fn nvcc_accepts_the_emitted_source() {
    let desk = Desk::with(&[
        ("a.co", include_str!("programs/host_api.co")),
        ("settings.h", include_str!("programs/settings.h")),
        ("b.co", include_str!("programs/sparse.co")),
    ]);
    for file in ["a.co", "b.co"] {
        desk.croqtile(&["-es", "-t", "cuda", file, "-o", "k.cu"]).is(0, &[]);
        let text = desk.read("k.cu");
        let arguments: Vec<&str> = text.lines().next().unwrap().split(' ').skip(2).chain(["k.cu"]).collect();
        assert_eq!(desk.start(Path::new("nvcc"), &arguments, &[]).is(0, &[]).err, "");
        desk.start(Path::new("nvcc"), &["-c", "k.cu"], &[]).is(0, &[]);
    }
}

#[test]
fn a_kernel_must_suit_the_architecture_that_is_named() {
    let desk = Desk::with(&[("k.co", include_str!("programs/sparse.co"))]);
    desk.croqtile(&["-es", "-arch=sm_75", "k.co"]).is(1, &["needs sm_80 or newer", "is sm_75", "k.co:7:7"]);
    let ampere = desk.croqtile(&["-es", "-arch=sm_86", "k.co"]).is(0, &["mma.sp"]).out;
    assert!(!ampere.contains("wgmma.mma_async"), "{ampere}");
    desk.croqtile(&["-es", "-arch", "sm_90a", "k.co"]).is(0, &["code=sm_90a"]);
}

#[test]
fn a_program_compiles_a_multiply_again_without_its_files() {
    let desk =
        Desk::with(&[("k.co", include_str!("programs/multiply.co")), ("depth.h", "#define DEPTH 64\n")]);
    desk.croqtile(&["k.co", "-DROWS=64", "-v"])
        .is(0, &["needs sm_90a for WGMMA, or else is compiled again for the GPU"]);
    for name in ["k.co", "depth.h"] {
        fs::remove_file(desk.0.path().join(name)).unwrap();
    }
    for variables in [&[][..], &[("CROQ_ARCH", "sm_80")]] {
        let printed = desk.run("a.out", &[], variables).is(0, &[]).out;
        assert_eq!(printed, "0 wrong at a depth of 128\n0 wrong at a depth of 100\n");
    }
}

#[test]
fn the_doctor_and_the_cache_say_what_there_is() {
    let desk = Desk::with(&[("k.co", GATHER), ("cache/notes.txt", "mine")]);
    let own = [("CROQ_CACHE_DIR", "cache"), ("CROQ_DEVICE", "cpu"), ("CROQ_NVRTC", "/nowhere")];
    desk.croqtile(&["k.co"]).is(0, &[]);
    desk.run("a.out", &["0"], &own).is(0, &["picked 5"]);
    desk.croqtile_with(&["cache"], &own).is(0, &["cache: 1 entry"]);
    desk.croqtile_with(&["cache", "clear"], &own).is(0, &["cleared"]);
    desk.croqtile_with(&["cache", "show"], &own).is(0, &["0 entries"]);
    assert_eq!(desk.read("cache/notes.txt"), "mine");
    let parts = [
        "driver",
        "GPUs",
        "missing  NVRTC",
        "pip install nvidia-cuda-nvrtc",
        "missing  headers",
        "ok       C++ compiler",
        "ok       cache",
    ];
    desk.croqtile_with(&["doctor"], &own).is(0, &parts);
    desk.croqtile_with(&["doctor"], &[("CXX", "no-such-compiler")])
        .is(1, &["missing  C++ compiler", "install g++"]);
    desk.croqtile(&["--version"]).is(0, &[concat!("croqtile ", env!("CARGO_PKG_VERSION"))]);
    desk.croqtile(&["--help"]).is(0, &[" -es ", " -arch ", " -rtc ", "doctor"]);
}

#[test]
#[cfg(target_os = "linux")]
fn the_doctor_compiles_for_the_card_and_names_the_package() {
    let desk = Desk::with(&[]);
    let mock = |source: &str, library: &str, flags: &str| {
        desk.build_mock(&format!("../tests/host/{source}"), library, flags)
    };
    mock("mock_driver.cpp", "libcuda.so", "-DINIT_RESULT=0 -DMAJOR=12 -DMINOR=0 -DCUDA_VERSION=12080");
    mock("mock_nvrtc.cpp", "12.4.so", "-DMAJOR=12 -DMINOR=4 -DARCHS=80,90");
    mock("mock_nvrtc.cpp", "12.8.so", "-DMAJOR=12 -DMINOR=8 -DARCHS=80,90,120");
    mock("mock_nvrtc.cpp", "13.0.so", "-DMAJOR=13 -DMINOR=0 -DARCHS=80,90,120");
    let doctor = |nvrtc: &str| -> Outcome {
        let folder = desk.0.path().to_str().unwrap();
        let machine = [("LD_LIBRARY_PATH", folder), ("CROQ_NVRTC", nvrtc), ("CROQ_CACHE_DIR", "cache")];
        desk.croqtile_with(&["doctor"], &[&machine[..], &[("CROQ_DEVICE", ""), ("CROQ_ARCH", "")]].concat())
    };
    const PACKAGE: &str = "pip install nvidia-cuda-nvrtc-cu12";
    doctor("./12.8.so").is(0, &["for CUDA 12.8", "NVRTC 12.8 builds sm_120a", "sm_120a compiles and loads"]);
    doctor("./12.4.so").is(0, &["compute_90 compiles and loads", "needs NVRTC 12.8", PACKAGE]);
    doctor("./13.0.so").is(1, &["missing  NVRTC", "needs a driver for CUDA 13", PACKAGE]);
}

#[test]
fn a_fault_is_reported_however_the_program_ends() {
    let source = "__co__ void k(global s32 [1] x) { parallel.async by 1 x.at(x.at(0) + 3) = 1; }
int main() { int* x; cudaMalloc(&x, 4); cudaMemset(x, 0, 4); k(croq::make_spanview<int, 1>(x, {1})); puts(\"ends\"); exit(0); }";
    let desk = Desk::with(&[("k.co", source)]);
    desk.croqtile(&["k.co"]).is(0, &[]);
    desk.run("a.out", &[], &[]).is(1, &["ends", "index 3 is out of bounds"]);
}

#[test]
fn a_macro_cannot_differ_between_the_host_and_a_kernel() {
    let kernel = "__co__ void k(s32 [TILE] x) { x.at(0) = 1; }\nint main() {}";
    let (default, open) = (
        format!("#include <tile.h>\n#ifndef TILE\n#define TILE 4\n#endif\n{kernel}"),
        format!("#include <tile.h>\n{kernel}"),
    );
    let desk = Desk::with(&[("inc/tile.h", "#define TILE 64"), ("default.co", &default), ("open.co", &open)]);
    desk.croqtile(&["default.co", "-Iinc"])
        .is(1, &["default.co:5", "`TILE` is 4 in `k`, but not for the host"]);
    desk.croqtile(&["open.co", "-Iinc"])
        .is(1, &["`TILE` is a run-time extent in `k`, but a macro for the host"]);
}

#[test]
fn the_habits_of_cpp_programs_work() {
    let desk = Desk::with(&[("k.co", include_str!("programs/habits.co"))]);
    assert_eq!(desk.croqtile(&["k.co", "-DSIZE=2"]).is(0, &[]).err, "");
    desk.run("a.out", &[], &[("CROQ_DEVICE", "cpu")]).is(0, &["no arguments", "got 8 and 225", "larger 2"]);
}

#[test]
fn the_ir_is_printed_after_the_last_pass_or_after_one_that_is_named() {
    let source = "__co__ void k(s32 [64]& y) { parallel t by 64 { y.at(t) = t; y.at(63 - t) += 1; } }";
    let desk = Desk::with(&[("k.co", source)]);
    desk.croqtile(&["--emit=ir", "k.co"]).is(0, &["kernel 0 grid() threads(64)", "bar.sync 0"]);
    assert!(!desk.croqtile(&["--emit=ir:sema", "k.co"]).is(0, &["y[t] = t"]).out.contains("bar"));
    desk.croqtile(&["--emit=ir:nothing", "k.co"]).is(2, &["ir:PASS with one of sema, "]);
}
