//! The features of a GPU that statements need.

use super::{Launch, Stmt, StmtKind, Sync, Tables, flatten};
use crate::base::types::Type;
use crate::target::mma::{MmaFamily, MmaTypes};
use crate::target::{Feature, Features};

impl Stmt {
    /// The features that the instructions of the statement itself belong to.
    pub fn features(&self, tables: &Tables) -> Features {
        let multiply = |family: MmaFamily, operand: Type| -> Features {
            let for_type = MmaTypes::of(operand).and_then(|types| types.feature);
            [family.feature()].into_iter().chain(for_type).collect()
        };
        match &self.kind {
            StmtKind::Wgmma { operands, .. } => {
                multiply(MmaFamily::Wgmma, tables.buffers[operands[0].buffer].element)
            }
            StmtKind::MmaSync { operands: [a, _], .. } | StmtKind::MmaInSteps { fragments: [a, _], .. } => {
                multiply(MmaFamily::Sync, tables.fragments[*a].element)
            }
            StmtKind::DeclareAccumulator(id) if tables.accumulators[*id].registers.is_some() => {
                Features::NONE
            }
            StmtKind::DeclareAccumulator(_) | StmtKind::MmaLoad(..) => Feature::MmaSync.into(),
            StmtKind::SetRegisterCount(..) => Feature::SetMaxNReg.into(),
            StmtKind::TmaLoad { .. }
            | StmtKind::TmaStore { .. }
            | StmtKind::Sync(Sync::ProxyFence(_) | Sync::StoreWait(_)) => Feature::Tma.into(),
            _ if self.mbarrier().is_some() => Feature::MBarriers.into(),
            _ => Features::NONE,
        }
    }
}

impl Launch {
    /// All the features that a GPU must have to run it.
    pub fn features(&self, tables: &Tables) -> Features {
        let mut features: Features = self.hardware_cluster().map(|_| Feature::Clusters).into_iter().collect();
        for stmt in flatten(&self.body) {
            features |= stmt.features(tables);
        }
        features
    }
}
