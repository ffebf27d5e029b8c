//! The passes in the order that they run, and the loop that runs them.

use super::function::Report;
use crate::analysis::cpp::DeviceCode;
use crate::analysis::uniformity::Uniformity;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::source::Sources;
use crate::ir::validate::{self, Form};
use crate::ir::{Function, Launch, print};
use crate::options::{IrDump, Options};
use crate::transform::{Context, alloc, sync, tile};

/// The name under which the IR is printed before any pass has run.
const SEMA: &str = "sema";

struct Pass {
    name: &'static str,
    run: fn(&mut Launch, &mut Context<'_>) -> Result<()>,
    /// The form that the IR has afterwards.
    form: Form,
}

const fn pass(name: &'static str, run: fn(&mut Launch, &mut Context<'_>) -> Result<()>, form: Form) -> Pass {
    Pass { name, run, form }
}

const PASSES: &[Pass] = &[
    pass("lower_futures", tile::lower_futures::run, Form::FuturesLowered),
    pass("dead_tiles", tile::dead_tiles::run, Form::FuturesLowered),
    pass("assign_layouts", tile::layouts::run, Form::FuturesLowered),
    pass("lower_tiles", tile::lower::run, Form::TilesLowered),
    pass("pipeline", tile::pipeline::run, Form::TilesLowered),
    pass("legalise", tile::legalise::run, Form::Legalised),
    pass("mbarrier_scopes", sync::mbarrier_renewal::classify, Form::Legalised),
    pass("thread_assignment", sync::thread_assignment::run, Form::Legalised),
    pass("tile_check", sync::tile_check::run, Form::Legalised),
    pass("tile_markers", sync::tile_check::remove_markers, Form::ThreadsAssigned),
    pass("collision_check", sync::collision_check::run, Form::ThreadsAssigned),
    pass("constant_branches", sync::constant_branches::run, Form::ThreadsAssigned),
    pass("collectives", sync::collectives::run, Form::ThreadsAssigned),
    pass("row_sums", tile::row_sums::run, Form::ThreadsAssigned),
    pass("elect_producer", sync::elect_producer::run, Form::ThreadsAssigned),
    pass("signals", sync::signals::run, Form::ThreadsAssigned),
    pass("mbarrier_renewal", sync::mbarrier_renewal::run, Form::ThreadsAssigned),
    pass("flag_fences", sync::flag_fences::run, Form::ThreadsAssigned),
    pass("barriers", sync::barriers::run, Form::ThreadsAssigned),
    pass("predication", sync::predication::run, Form::ThreadsAssigned),
    pass("cluster_sync", sync::cluster_sync::run, Form::ThreadsAssigned),
    pass("cluster_exit", sync::cluster_exit::run, Form::ThreadsAssigned),
    pass("mbarrier_counts", sync::mbarrier_counts::run, Form::ThreadsAssigned),
    pass("setreg_barriers", alloc::register_pool::separate, Form::ThreadsAssigned),
    pass("smem_alloc", alloc::smem_alloc::run, Form::ThreadsAssigned),
    pass("barrier_ids", alloc::barrier_ids::run, Form::ThreadsAssigned),
    pass("mbarrier_alloc", alloc::mbarrier_alloc::run, Form::Allocated),
    pass("check_descriptors", tile::check_descriptors::run, Form::Allocated),
    pass("cp_async_waits", sync::cp_async_waits::run, Form::Allocated),
    pass("tma_store_pipelining", sync::tma_store_pipelining::run, Form::Allocated),
    pass("mma_pipelining", tile::mma_pipelining::run, Form::Allocated),
    pass("accumulator_init", tile::accumulator_init::run, Form::Allocated),
    pass("wgmma_waits", sync::wgmma_waits::run, Form::WgmmasGrouped),
    pass("wgmma_pipelining", sync::wgmma_pipelining::run, Form::WgmmasGrouped),
    pass("setmaxnreg", alloc::setmaxnreg::run, Form::WgmmasGrouped),
    pass("register_pool", alloc::register_pool::run, Form::WgmmasGrouped),
    pass("dependent_launch", sync::dependent_launch::run, Form::WgmmasGrouped),
];

/// The names that [`IrDump::After`] takes, in the order that their stages run.
pub fn pass_names() -> impl Iterator<Item = &'static str> {
    [SEMA].into_iter().chain(PASSES.iter().map(|pass| pass.name))
}

/// Takes all the launches of `function` through each pass in turn. A launch stops at the first pass that refuses it.
pub(super) fn run(
    function: &mut Function,
    options: &Options,
    sources: &Sources,
    cpp: &DeviceCode<'_>,
    report: &mut Report,
) -> std::result::Result<(), Vec<Diagnostic>> {
    let mut errors: Vec<Vec<Diagnostic>> = vec![Vec::new(); function.launches.len()];
    let mut inspect = |function: &Function, name: &str, form: Form, errors: &[Vec<Diagnostic>]| {
        if options.validates_ir {
            validate(function, name, form, errors, sources);
        }
        let is_wanted = match &options.ir_dump {
            Some(IrDump::After(wanted)) => wanted == name,
            Some(IrDump::Final) => PASSES.last().is_some_and(|last| last.name == name),
            None => false,
        };
        if is_wanted && errors.iter().all(Vec::is_empty) {
            report.ir += &print::function(function);
        }
    };
    inspect(function, SEMA, Form::Checked, &errors);
    let mut uniformities: Vec<Option<Uniformity>> = function.launches.iter().map(|_| None).collect();
    for pass in PASSES {
        for ((launch, errors), uniformity) in
            function.launches.iter_mut().zip(&mut errors).zip(&mut uniformities)
        {
            if !errors.is_empty() {
                continue;
            }
            let tables = &mut function.tables;
            let mark = launch.assume_facts(&mut tables.ranges);
            let mut context =
                Context { tables, options, sources, cpp, uniformity, errors, remarks: &mut report.remarks };
            if let Err(error) = (pass.run)(launch, &mut context) {
                errors.push(error);
            }
            tables.ranges.forget(mark);
        }
        inspect(function, pass.name, pass.form, &errors);
    }
    let errors: Vec<Diagnostic> = errors.into_iter().flatten().collect();
    if errors.is_empty() { Ok(()) } else { Err(errors) }
}

/// Panics if a launch that has no error breaks a rule of the IR, since that is a bug in the compiler.
fn validate(function: &Function, after: &str, form: Form, errors: &[Vec<Diagnostic>], sources: &Sources) {
    let fail = |place: &str, rule: &str| -> ! {
        panic!(
            "after `{after}`, the IR of {place} breaks the rule that {rule}:\n{}",
            print::function(function)
        )
    };
    if let Err(rule) = validate::host(function) {
        fail("the host", &rule);
    }
    for (launch, _) in function.launches.iter().zip(errors).filter(|(_, errors)| errors.is_empty()) {
        if let Err(violation) = validate::launch(function, launch, form) {
            fail(&sources.place(violation.span), &violation.rule);
        }
    }
}
