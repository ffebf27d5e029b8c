//! `#[tune]`: one function, compiled for each combination of the values of its parameters.

use std::collections::HashMap;

use super::compilation::Function;
use super::specialise::listed;
use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::source::{Sources, Span};
use crate::codegen::plan;
use crate::codegen::plan::{Body, Candidate, Signature};
use crate::options::Options;
use crate::syntax::ast::{KeyPart, Name, Tuning};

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

/// Refuses the `settings` of a candidate that is compiled again, if macros give this target other values to try.
pub(crate) fn check_is_candidate(tuning: &Tuning, settings: &[(String, i64)]) -> Result<()> {
    let has_setting = |(name, values): &(Name, Vec<i64>)| -> bool {
        settings.iter().any(|(own, value)| *own == name.text && values.contains(value))
    };
    if tuning.parameters.iter().all(has_setting) {
        return Ok(());
    }
    let message = format!("the candidate with {} is not one of these for this target", listed(settings));
    Err(Diagnostic::new(tuning.span, message)
        .help("list the values for all targets, and drop those that do not suit one with an `assert`"))
}

/// Joins the candidates into the function that callers see, which has the text of the first.
pub(crate) fn gather(tuning: &Tuning, mut candidates: Vec<(Settings, Function)>) -> Result<Function> {
    let key = key(tuning, &candidates[0].1.plan.signature)?;
    if candidates.len() == 1 {
        return Ok(candidates.remove(0).1);
    }
    let mut whole = candidates[0].1.clone();
    let mut gathered = Vec::new();
    for (settings, Function { cuda, plan, .. }) in candidates {
        if tensor_types(&plan.signature) != tensor_types(&whole.plan.signature) {
            let message = "these values change the shape of an argument or of the result";
            return Err(Diagnostic::new(tuning.span, message).help("tune only what callers cannot see"));
        }
        whole.plan.signature.widen(&plan.signature);
        if matches!(plan.body, Body::Source(_)) {
            share_values(&mut whole.plan.signature, &plan.signature, tuning)?;
        }
        gathered.push(Candidate { settings: listed(&settings), cuda, body: plan.body });
    }
    whole.cuda =
        format!("// This is the first of several candidates, with {}.\n{}", gathered[0].settings, whole.cuda);
    whole.plan.body = Body::Candidates(plan::Tuning { key, candidates: gathered });
    Ok(whole)
}

/// Gives the `whole` signature the values of a `candidate` that is specialised, at the positions that they have there.
fn share_values(whole: &mut Signature, candidate: &Signature, tuning: &Tuning) -> Result<()> {
    if candidate.values.starts_with(&whole.values) {
        whole.values.clone_from(&candidate.values);
    }
    if whole.values.starts_with(&candidate.values) {
        return Ok(());
    }
    Err(Diagnostic::new(tuning.span, "these values change which arguments must be constants")
        .help("declare those arguments as `int`"))
}

/// The values that the `#[tune]` names as its key, or else all the named extents.
fn key(tuning: &Tuning, signature: &Signature) -> Result<Vec<plan::KeyPart>> {
    let values = &signature.values;
    let Some(parts) = &tuning.key else {
        let extents = (0..values.len()).filter(|&index| values[index].axis.is_some());
        return Ok(extents.map(|value| plan::KeyPart { value, is_bucketed: false }).collect());
    };
    let planned = |KeyPart { name, is_bucketed }: &KeyPart| -> Result<plan::KeyPart> {
        let value = values.iter().position(|value| value.name == name.text).ok_or_else(|| {
            let message = format!("`{}` is not an extent or an `int` argument of this function", name.text);
            Diagnostic::new(name.span, message).suggest(&name.text, values.iter().map(|value| &value.name))
        })?;
        Ok(plan::KeyPart { value, is_bucketed: *is_bucketed })
    };
    parts.iter().map(planned).collect()
}

/// The element type and the shape of each tensor that callers see.
fn tensor_types(signature: &Signature) -> Vec<(plan::Type, &str)> {
    let results = signature.results.iter().map(|result| &result.tensor);
    signature.tensors.iter().chain(results).map(|tensor| (tensor.element, &*tensor.shape_text)).collect()
}
