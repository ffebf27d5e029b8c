//! A function as a macro embeds it, and as the runtime holds it after its first use.

use croq_core::plan::{Body, Dialect, Plan};
use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use super::tuner::Tuner;
use super::variant::Variant;
use crate::base::error::{Error, Result};

/// A text and an encoded plan.
pub(crate) struct Embedded {
    pub text: &'static str,
    plan_bytes: &'static [u8],
    decoded: OnceCell<&'static Decoded>,
}

/// A plan, with all that has been compiled for it. It lasts for the life of the program, as loaded code does.
pub(crate) struct Decoded {
    pub plan: &'static Plan,
    pub implementation: Implementation,
}

/// The variants that a call can run.
pub(crate) enum Implementation {
    Single(Box<Variant>),
    Tuned(Tuner),
}

impl Embedded {
    /// # Safety
    ///
    /// The compiler has produced both together: the text runs with no further checks.
    pub const unsafe fn new(text: &'static str, plan_bytes: &'static [u8]) -> Embedded {
        Embedded { text, plan_bytes, decoded: OnceCell::new() }
    }

    pub fn decoded(&self) -> Result<&'static Decoded> {
        self.decoded.get_or_try_init(|| self.decode().ok_or_else(unreadable)).copied()
    }

    /// The wrappers of one raw source get the same result, so that they share its variables.
    fn decode(&self) -> Option<&'static Decoded> {
        static RAW: Mutex<Vec<(&'static str, &'static Decoded)>> = Mutex::new(Vec::new());
        let plan = Plan::from_bytes(self.plan_bytes)?;
        if plan.signature.dialect == Dialect::Croqtile {
            return Decoded::leak(self.text, plan);
        }
        let mut raw = RAW.lock();
        if let Some((_, known)) = raw.iter().find(|(text, _)| *text == self.text) {
            return Some(known);
        }
        let decoded = Decoded::leak(self.text, plan)?;
        raw.push((self.text, decoded));
        Some(decoded)
    }
}

impl Decoded {
    fn leak(text: &'static str, plan: Plan) -> Option<&'static Decoded> {
        let plan: &'static Plan = Box::leak(Box::new(plan));
        let implementation = match &plan.body {
            Body::Candidates(tuning) => Implementation::Tuned(Tuner::new(&plan.signature, tuning)?),
            body => Implementation::Single(Box::new(Variant::new(text, &plan.signature, body)?)),
        };
        Some(Box::leak(Box::new(Decoded { plan, implementation })))
    }

    /// The one variant, or all the candidates.
    pub fn variants(&self) -> &[Variant] {
        match &self.implementation {
            Implementation::Single(variant) => std::slice::from_ref(variant),
            Implementation::Tuned(tuner) => &tuner.candidates,
        }
    }
}

pub(crate) fn unreadable() -> Error {
    Error::setup("cannot read a launch plan; use one version of all the croqtile crates")
}
