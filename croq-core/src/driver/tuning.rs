//! `#[tune]`: one function, compiled for each combination of the values of its parameters.

use std::collections::HashMap;

use super::compilation::Function;
use super::specialise::listed;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::source::{Sources, Span};
use crate::codegen::plan;
use crate::codegen::plan::{Candidate, Plan};
use crate::options::Options;
use crate::syntax::ast::Tuning;

const MAX_CANDIDATES: usize = 256;

pub(crate) type Settings = Vec<(String, i64)>;

/// Every combination, with the last parameter varying fastest. `tested` is what the preprocessor has asked about.
pub(crate) fn combinations(
    tuning: &Tuning,
    tested: &HashMap<String, Span>,
    options: &Options,
    sources: &Sources,
) -> Result<Vec<Settings>> {
    // A value given from outside fixes a parameter.
    if let Some(span) = tuning
        .replaced
        .iter()
        .find(|span| options.defines.iter().all(|(name, _)| *name != sources.text(**span)))
    {
        return Err(Diagnostic::new(
            *span,
            format!("`{}` is not a name that can be tuned", sources.excerpt(*span)),
        )
        .help("if it is a macro, remove its `#define`"));
    }
    let mut all = vec![Settings::new()];
    for (name, values) in &tuning.parameters {
        if let Some(span) = tested.get(&name.text) {
            return Err(Diagnostic::new(
                *span,
                format!("`{}` is tuned, so the preprocessor does not know it", name.text),
            )
            .help("test it with `if`, or with `?:`"));
        }
        if all.len() * values.len() > MAX_CANDIDATES {
            return Err(Diagnostic::new(tuning.span, format!("this has over {MAX_CANDIDATES} combinations"))
                .help("work some parameters out from the others"));
        }
        all = all
            .iter()
            .flat_map(|settings| {
                values.iter().map(|value| [&settings[..], &[(name.text.clone(), *value)]].concat())
            })
            .collect();
    }
    Ok(all)
}

/// The function that callers see, which has the text of the first candidate and no launches of its own.
pub(crate) fn gather(tuning: &Tuning, mut candidates: Vec<(Settings, Function)>) -> Result<Function> {
    let mut whole = candidates[0].1.clone();
    let names = || -> _ { whole.plan.values.iter().map(|value| &value.name) };
    let position = |name: &crate::syntax::ast::Name| -> Result<usize> {
        let error = || -> Diagnostic {
            Diagnostic::new(
                name.span,
                format!("`{}` is not an extent or an `int` argument of this function", name.text),
            )
            .suggest(&name.text, names())
        };
        names().position(|own| *own == name.text).ok_or_else(error)
    };
    let key = match &tuning.key {
        Some(key) => key.iter().map(position).collect::<Result<Vec<usize>>>()?,
        None => (0..names().count()).filter(|&at| whole.plan.values[at].axis.is_some()).collect(),
    };
    if candidates.len() == 1 {
        return Ok(candidates.remove(0).1);
    }
    for (_, Function { plan, .. }) in &candidates {
        if signature(plan) != signature(&whole.plan) {
            return Err(Diagnostic::new(
                tuning.span,
                "these values change the shape of an argument or of the result",
            )
            .help("tune only what callers cannot see"));
        }
        whole.plan.is_unsafe |= plan.is_unsafe;
        whole.plan.reads_back |= plan.reads_back;
        for (own, other) in whole.plan.tensors.iter_mut().zip(&plan.tensors) {
            own.is_mutable |= other.is_mutable;
        }
    }
    let candidate = |(settings, Function { cuda, plan, .. }): (Settings, Function)| -> Candidate {
        Candidate { settings: listed(&settings), cuda, plan: plan.to_bytes() }
    };
    whole.cuda = format!(
        "// This is the first of several candidates, with {}.\n{}",
        listed(&candidates[0].0),
        whole.cuda
    );
    let tuning = Some(plan::Tuning { key, candidates: candidates.into_iter().map(candidate).collect() });
    whole.plan = Plan {
        requirements: Vec::new(),
        launches: Vec::new(),
        program: Vec::new(),
        recipe: None,
        tuning,
        ..whole.plan
    };
    Ok(whole)
}

fn signature(plan: &Plan) -> Vec<(plan::Type, &str)> {
    let arguments = plan
        .params
        .iter()
        .filter_map(|param| if let plan::Param::Tensor(index) = param { Some(*index) } else { None });
    arguments
        .chain(plan.result)
        .map(|index| (plan.tensors[index].element, &*plan.tensors[index].shape_text))
        .collect()
}
