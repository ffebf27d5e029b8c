//! The names of C++ variables. Each keeps the name that it has in the source, wherever that is free.

use std::collections::{BTreeMap, HashSet};

use crate::base::types::Type;

const RESERVED: &str = "alignas alignof and and_eq asm auto bitand bitor break case catch char char16_t char32_t char8_t \
    class compl concept const const_cast consteval constexpr constinit continue decltype default delete do \
    dynamic_cast else enum explicit export extern false for friend goto if inline long mutable namespace new \
    noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires return \
    short signed sizeof static static_assert static_cast struct switch template this thread_local throw true try \
    typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq \
    blockDim blockIdx gridDim threadIdx warpSize croq index_t linux unix assert NULL";

/// No name hides another, so a name means one thing wherever it is in scope.
pub(super) struct Names<K> {
    bound: BTreeMap<K, String>,
    taken: HashSet<String>,
    /// The names that go out of scope, oldest first.
    locals: Vec<String>,
}

impl<K: Ord> Names<K> {
    pub fn new() -> Names<K> {
        Names {
            bound: BTreeMap::new(),
            taken: RESERVED.split_whitespace().map(String::from).collect(),
            locals: Vec::new(),
        }
    }

    /// Keeps a name free for hand-written C++.
    pub fn reserve(&mut self, name: &str) {
        self.taken.insert(name.to_string());
    }

    /// A name that stays taken to the end of the kernel.
    pub fn fresh(&mut self, wanted: &str) -> String {
        let is_foreign = wanted.starts_with('_')
            || wanted.starts_with("CROQ_")
            || wanted.starts_with("CUDA")
            || Type::from_name(wanted).is_some();
        let stem =
            if is_foreign { format!("v_{}", wanted.trim_start_matches('_')) } else { wanted.to_string() };
        let mut name = stem.clone();
        let mut number = 1;
        while !self.taken.insert(name.clone()) {
            // Counting through a long run of one stem each time would take quadratic time.
            number = if number == 32 { self.taken.len().max(33) } else { number + 1 };
            name = format!("{stem}_{number}");
        }
        name
    }

    /// A name that is free again once its scope ends.
    pub fn local(&mut self, wanted: &str) -> String {
        let name = self.fresh(wanted);
        self.locals.push(name.clone());
        name
    }

    pub fn bind(&mut self, key: K, wanted: &str) -> String {
        let name = self.local(wanted);
        self.bound.insert(key, name.clone());
        name
    }

    /// Gives `key` the name that `other` has.
    pub fn alias(&mut self, key: K, other: K) {
        let name = self.get(other).to_string();
        self.bound.insert(key, name);
    }

    pub fn get(&self, key: K) -> &str {
        &self.bound[&key]
    }

    /// Pass the result to [`Names::release`] to free the names bound from now on.
    pub fn mark(&self) -> usize {
        self.locals.len()
    }

    pub fn release(&mut self, mark: usize) {
        for name in self.locals.drain(mark..) {
            self.taken.remove(&name);
        }
    }
}
