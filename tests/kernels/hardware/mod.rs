//! Rules of the hardware that the generated code and the CPU model must both keep.
