//! CUDA C++: the IR is lowered to a tree, which is then printed after the parts of the prelude that it needs.

pub(crate) mod lower;
pub(crate) mod print;
pub(crate) mod tree;
