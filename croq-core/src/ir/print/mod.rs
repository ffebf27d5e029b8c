//! Prints the IR as text, for `croqtile --emit=ir`, for tests and for reports of the validator.
//!
//! The text is for people, and nothing reads it back. `docs/architecture.md` explains the notation.

mod operands;
mod stmt;
mod tile;

use super::{Function, HostStmt, HostTest, Launch, Param, Requirement, Space, Tables, Threads, flatten};
use crate::base::operators::Relation;

/// The text of a whole function: its signature, the host's program, and then each launch.
pub(crate) fn function(function: &Function) -> String {
    let mut printer = Printer { tables: &function.tables, text: String::new(), depth: 0 };
    printer.function(function);
    printer.text
}

struct Printer<'a> {
    tables: &'a Tables,
    text: String,
    /// How many levels the next line is indented by.
    depth: usize,
}

impl Printer<'_> {
    fn line(&mut self, line: impl AsRef<str>) {
        self.text += &"  ".repeat(self.depth);
        self.text += line.as_ref();
        self.text.push('\n');
    }

    fn indented(&mut self, print: impl FnOnce(&mut Self)) {
        self.depth += 1;
        print(self);
        self.depth -= 1;
    }

    fn function(&mut self, function: &Function) {
        let params: Vec<String> = function.params.iter().map(|param| self.param(param)).collect();
        let results: Vec<&str> =
            function.results.iter().map(|result| &*self.tables.buffers[result.buffer].name).collect();
        let result = if results.is_empty() { String::new() } else { format!(" -> {}", results.join(", ")) };
        self.line(format!("function {}({}){result} {{", function.name, params.join(", ")));
        self.indented(|this| {
            let tensors = function.params.iter().filter(|param| matches!(param, Param::Tensor(_))).count();
            let globals = this.tables.buffers.iter().filter(|(_, buffer)| buffer.space == Space::Global);
            // The parameters are the first buffers.
            for (id, buffer) in globals.skip(tensors) {
                let keyword = if buffer.is_table() { "const" } else { "global" };
                this.line(format!("{keyword} {}", this.declaration(id)));
            }
            for requirement in &function.requirements {
                this.requirement(requirement);
            }
            this.host_stmts(&function.program);
        });
        self.line("}");
        for (index, launch) in function.launches.iter().enumerate() {
            self.launch(index, launch);
        }
    }

    fn param(&self, param: &Param) -> String {
        match param {
            Param::Tensor(id) if self.tables.buffers[*id].is_written => {
                format!("mut {}", self.declaration(*id))
            }
            Param::Tensor(id) => self.declaration(*id),
            Param::Index(var) => format!("{}: int", self.tables.ranges.name(*var)),
            Param::Scalar(id) => {
                format!("{}: {}", self.tables.scalars[*id].name, self.tables.scalars[*id].ty)
            }
            Param::Stream(name) => format!("{name}: stream"),
        }
    }

    fn requirement(&mut self, requirement: &Requirement) {
        let relation = match requirement.relation {
            Relation::Equal => "==",
            Relation::Different => "!=",
            Relation::AtMost => "<=",
        };
        self.line(format!(
            "require {} {relation} {}",
            self.sym(&requirement.left),
            self.sym(&requirement.right)
        ));
    }

    fn host_stmts(&mut self, body: &[HostStmt]) {
        for stmt in body {
            match stmt {
                HostStmt::Launch(index) => self.line(format!("launch {index}")),
                HostStmt::Require(requirement) => self.requirement(requirement),
                HostStmt::Jump(jump) => self.line(stmt::jump(*jump)),
                HostStmt::Loop { var, bound, body } => {
                    self.line(format!("{} {{", self.loop_header(*var, bound.as_ref())));
                    self.indented(|this| this.host_stmts(body));
                    self.line("}");
                }
                HostStmt::If { test, then, otherwise } => {
                    self.line(format!("if {} {{", self.host_test(test)));
                    self.indented(|this| this.host_stmts(then));
                    if !otherwise.is_empty() {
                        self.line("} else {");
                        self.indented(|this| this.host_stmts(otherwise));
                    }
                    self.line("}");
                }
            }
        }
    }

    fn host_test(&self, test: &HostTest) -> String {
        match test {
            HostTest::Known(value) => format!("{} != 0", self.sym(value)),
            HostTest::Fetched { cell, truth } => {
                format!("fetch {} == {truth}", self.tables.buffers[*cell].name)
            }
        }
    }

    fn launch(&mut self, index: usize, launch: &Launch) {
        let axes = launch
            .grid
            .iter()
            .map(|(var, bound)| format!("{} < {}", self.tables.ranges.name(*var), self.sym(bound)));
        let mut header = format!("kernel {index} grid({}) threads({})", list(axes), launch.threads);
        if let Some((rank, size)) = launch.cluster {
            header += &format!(" cluster({} < {size})", self.tables.ranges.name(rank));
        }
        if launch.has_separate_blocks {
            header += " separate";
        }
        if launch.is_cooperative {
            header += " cooperative";
        }
        if launch.is_dependent {
            header += " dependent";
        }
        if launch.launches_dependents {
            header += " launches_dependents";
        }
        self.line(header + " {");
        self.indented(|this| {
            for requirement in &launch.requirements {
                this.requirement(requirement);
            }
            this.shared_memory(launch);
            this.stmts(&launch.body, Threads::range(0..launch.threads));
        });
        self.line("}");
    }

    /// Declares the shared buffers and the mbarriers that `launch` uses, with their places if they have any yet.
    fn shared_memory(&mut self, launch: &Launch) {
        let stmts = flatten(&launch.body);
        let buffers: std::collections::BTreeSet<_> = stmts.iter().flat_map(|stmt| stmt.buffers()).collect();
        for id in buffers.into_iter().filter(|id| self.tables.buffers[*id].space == Space::Shared) {
            let mut line = format!("shared {}", self.declaration(id));
            if let Some(placement) = launch.layout.buffers.get(&id) {
                line += &format!(" at {}", placement.offset);
                if placement.swizzle != 0 {
                    line += &format!(" swizzle {}", placement.swizzle);
                }
            }
            self.line(line);
        }
        let mbarriers: std::collections::BTreeSet<_> =
            stmts.iter().filter_map(|stmt| Some(stmt.mbarrier()?.id)).collect();
        for id in mbarriers {
            let mbarrier = &self.tables.mbarriers[id];
            let mut line = format!("mbarrier {}[{}]", mbarrier.name, mbarrier.slots);
            if mbarrier.is_ready {
                line += " ready";
            }
            if mbarrier.drained_by.is_some() {
                line += " drained";
            }
            if !mbarrier.arrivals.is_empty() {
                line += &format!(" arrivals({})", list(mbarrier.arrivals.iter().map(u32::to_string)));
            }
            if let Some(offset) = launch.layout.mbarriers.get(&id) {
                line += &format!(" at {offset}");
            }
            self.line(line);
        }
    }
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<String>>().join(", ")
}
