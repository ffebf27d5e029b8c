//! Drops the definitions that nothing uses.

use std::collections::HashSet;

use crate::codegen::cuda::tree::{CExpr, CStmt};

/// Prunes `lines`, and leaves in `used` the names that they need from outside.
pub(super) fn prune(lines: &mut Vec<CStmt>, used: &mut HashSet<String>) {
    for mut line in std::mem::take(lines).into_iter().rev() {
        let codes: Vec<&CExpr> = match &mut line {
            CStmt::Define { name, value, .. } => {
                if !used.remove(name) && !value.iter().any(has_guard) {
                    continue;
                }
                value.iter().collect()
            }
            CStmt::Assign(target, value) => vec![target, value],
            CStmt::Do(code) => vec![code],
            CStmt::Site(_) => Vec::new(),
            CStmt::Checked(_, call) => {
                let mut is_orphan = false;
                call.walk(&mut |part| is_orphan |= matches!(part, CExpr::Name(name) if !used.contains(name)));
                if is_orphan {
                    continue;
                }
                Vec::new()
            }
            CStmt::Raw(parts) => parts.iter().filter_map(|(_, code)| code.as_ref()).collect(),
            CStmt::If(test, then, otherwise) => {
                prune_scope(then, used);
                prune_scope(otherwise, used);
                vec![test]
            }
            CStmt::For { counter, body, .. } => {
                let unneeded = counter.as_ref().map(|(name, _)| name).filter(|name| !used.contains(*name));
                prune_scope(body, used);
                if let Some(name) = unneeded {
                    used.remove(name);
                }
                counter.iter().map(|(_, bound)| bound).collect()
            }
            CStmt::Block(body) => {
                prune_scope(body, used);
                Vec::new()
            }
        };
        for code in codes {
            code.walk(&mut |part| {
                if let CExpr::Name(name) = part {
                    used.insert(name.clone());
                }
            });
        }
        lines.push(line);
    }
    lines.reverse();
}

/// Prunes an inner scope, whose definitions may hide names that later lines need from outside.
fn prune_scope(lines: &mut Vec<CStmt>, used: &mut HashSet<String>) {
    let hides = |line: &CStmt| -> Option<String> {
        if let CStmt::Define { name, .. } = line { used.get(name).cloned() } else { None }
    };
    let hidden: Vec<String> = lines.iter().filter_map(hides).collect();
    prune(lines, used);
    used.extend(hidden);
}

fn has_guard(code: &CExpr) -> bool {
    let mut found = false;
    code.walk(&mut |part| found |= matches!(part, CExpr::Call(function, _) if function == "croq::in_bounds"));
    found
}
