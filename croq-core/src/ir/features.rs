//! The features of a GPU that statements need.

use super::{Launch, Stmt, StmtKind, Sync, Tables, flatten};
use crate::base::types::Type;
use crate::target::{Feature, Features};

impl Stmt {
    /// The features that the instructions of the statement itself belong to.
    pub fn features(&self, tables: &Tables) -> Features {
        let multiply = |feature: Feature, operand: Type| -> Features {
            let is_fp8 = matches!(operand, Type::F8E4M3 | Type::F8E5M2);
            [feature].into_iter().chain(is_fp8.then_some(Feature::Fp8Mma)).collect()
        };
        match &self.kind {
            StmtKind::Wgmma { operands, .. } => {
                multiply(Feature::Wgmma, tables.buffers[operands[0].buffer].element)
            }
            StmtKind::MmaSync { operands: [a, _], .. } => {
                multiply(Feature::MmaSync, tables.fragments[*a].element)
            }
            StmtKind::DeclareAccumulator(_) | StmtKind::MmaLoad(..) => Feature::MmaSync.into(),
            StmtKind::SetRegisterCount(..) => Feature::SetMaxNReg.into(),
            StmtKind::TmaLoad { .. }
            | StmtKind::TmaStore { .. }
            | StmtKind::Sync(Sync::ProxyFence(_) | Sync::StoreWait(_)) => Feature::Tma.into(),
            _ if self.event().is_some() => Feature::MBarriers.into(),
            _ => Features::NONE,
        }
    }
}

impl Launch {
    /// All the features that a GPU must have to run it.
    pub fn features(&self, tables: &Tables) -> Features {
        let mut features: Features = self.cluster.map(|_| Feature::Clusters).into_iter().collect();
        for stmt in flatten(&self.body) {
            features |= stmt.features(tables);
        }
        features
    }
}
