//! Drops the definitions that nothing uses.

use std::collections::HashSet;

use crate::code::{Code, Line};

/// Prunes `lines`, and leaves in `used` the names that they need from outside.
pub(super) fn prune(lines: &mut Vec<Line>, used: &mut HashSet<String>) {
    for mut line in std::mem::take(lines).into_iter().rev() {
        let codes: Vec<&Code> = match &mut line {
            Line::Define { name, value, .. } => {
                if !used.remove(name) && !value.iter().any(has_guard) {
                    continue;
                }
                value.iter().collect()
            }
            Line::Assign(target, value) => vec![target, value],
            Line::Do(code) => vec![code],
            Line::Site(_) => Vec::new(),
            Line::Checked(_, call) => {
                let mut is_orphan = false;
                call.walk(&mut |part| is_orphan |= matches!(part, Code::Name(name) if !used.contains(name)));
                if is_orphan {
                    continue;
                }
                Vec::new()
            }
            Line::Raw(parts) => parts.iter().filter_map(|(_, code)| code.as_ref()).collect(),
            Line::If(test, then, otherwise) => {
                prune(then, used);
                prune(otherwise, used);
                vec![test]
            }
            Line::For { counter, body, .. } => {
                prune(body, used);
                counter.iter().for_each(|(name, _)| _ = used.remove(name));
                counter.iter().map(|(_, bound)| bound).collect()
            }
            Line::Block(body) => {
                prune(body, used);
                Vec::new()
            }
        };
        for code in codes {
            code.walk(&mut |part| {
                if let Code::Name(name) = part {
                    used.insert(name.clone());
                }
            });
        }
        lines.push(line);
    }
    lines.reverse();
}

fn has_guard(code: &Code) -> bool {
    let mut found = false;
    code.walk(&mut |part| found |= matches!(part, Code::Call(function, _) if function == "croq::in_bounds"));
    found
}
