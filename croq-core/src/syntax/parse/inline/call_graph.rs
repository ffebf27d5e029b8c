//! Works out how many tokens a call of each inline function stands for, and refuses recursion.

use std::collections::{HashMap, HashSet};

use super::Definition;
use crate::base::diagnostic::Diagnostic;
use crate::syntax::ast::Name;

/// An error names this many of the calls of a cycle.
const MAX_NOTES: usize = 8;

/// Adds the sizes of its callees to that of each definition. `names` has the functions in source order.
pub(super) fn measure(
    names: &[Name],
    definitions: &mut HashMap<String, Definition>,
    errors: &mut Vec<Diagnostic>,
) {
    // For each function that has no size yet, how many of its calls are of such functions.
    let mut waiting: HashMap<String, usize> = HashMap::new();
    let mut callers: HashMap<String, Vec<String>> = HashMap::new();
    for (name, definition) in definitions.iter() {
        waiting.insert(name.clone(), definition.callees.len());
        for callee in &definition.callees {
            callers.entry(callee.text.clone()).or_default().push(name.clone());
        }
    }
    let mut ready: Vec<String> =
        waiting.iter().filter(|(_, calls)| **calls == 0).map(|(name, _)| name.clone()).collect();
    while let Some(name) = ready.pop() {
        waiting.remove(&name);
        let size = definitions[&name].size.unwrap_or(0);
        for caller in callers.remove(&name).unwrap_or_default() {
            if let Some(Definition { size: Some(total), .. }) = definitions.get_mut(&caller) {
                *total = total.saturating_add(size);
            }
            let calls = waiting.entry(caller.clone()).or_default();
            *calls -= 1;
            if *calls == 0 {
                ready.push(caller);
            }
        }
    }

    // Each function that is left calls another of them, so following such calls leads to a cycle.
    let mut seen = HashSet::new();
    for start in names.iter().filter(|name| waiting.contains_key(&name.text)) {
        let mut path: Vec<(&str, &Name)> = Vec::new();
        let mut function = start.text.as_str();
        while seen.insert(function) {
            let mut callees = definitions[function].callees.iter();
            let Some(call) = callees.find(|callee| waiting.contains_key(&callee.text)) else { break };
            path.push((function, call));
            function = &call.text;
        }
        if let Some(first) = path.iter().position(|(caller, _)| *caller == function) {
            errors.push(recursion(&path[first..]));
        }
    }
    for (name, definition) in definitions {
        if waiting.contains_key(name) {
            definition.size = None;
        }
    }
}

/// The error for a cycle, which is given as each function with its call of the next.
fn recursion(cycle: &[(&str, &Name)]) -> Diagnostic {
    let (_, last) = cycle[cycle.len() - 1];
    let message = format!("`{}` calls itself, and an inline function cannot be recursive", last.text);
    let mut error = Diagnostic::new(last.span, message).help("write a loop instead");
    for (caller, call) in cycle[..cycle.len() - 1].iter().rev().take(MAX_NOTES) {
        error = error.note(call.span, format!("`{caller}` calls `{}`", call.text));
    }
    error
}
