//! Refuses a statement that the target has no instructions for.

use crate::base::diagnostic::{Diagnostic, Result};
use crate::base::source::Span;
use crate::ir::{Launch, flatten};
use crate::target::{Feature, Features, Target};
use crate::transform::Context;

/// The error names the feature that the fewest GPUs have, at the first statement that needs it.
pub(crate) fn run(launch: &mut Launch, context: &mut Context<'_>) -> Result<()> {
    let target = &context.options.target;
    let Some(missing) = launch.features(context.tables).iter().filter(|feature| !target.has(*feature)).last()
    else {
        return Ok(());
    };
    let culprit =
        flatten(&launch.body).into_iter().find(|stmt| stmt.features(context.tables).contains(missing));
    Err(lacks(target, missing, culprit.map_or(launch.span, |stmt| stmt.span)))
}

pub(crate) fn lacks(target: &Target, feature: Feature, span: Span) -> Diagnostic {
    Diagnostic::new(span, format!("this needs {}, but the target is {target}", Features::from(feature)))
        .help("compile for such an architecture, or write this part without that feature")
}
