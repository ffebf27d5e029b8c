//! Checks a call's arguments against the signature, and then binds them to one executable.

use std::borrow::Cow;
use std::sync::Arc;

use croq_core::plan::{Executable, Formula, Launch, Param, Signature, Step, Tensor};
use smallvec::SmallVec;

use super::aliasing::{self, Overlap};
use super::arguments::{Argument, Kind, check_types, device_of, operands};
use super::values::Values;
use crate::backend::source::Code;
use crate::backend::tensor_map;
use crate::base::error::{Error, Result};
use crate::device::memory::{ALIGNMENT, Access};
use crate::device::{Device, canaries};
use crate::jit::optional_maps::OptionalMap;
use crate::tensor::part::{Operands, Part};
use crate::tensor::storage::{Contents, Dims, Storage};

/// A call whose arguments have the types and the shapes of the signature. Any executable of the function can take it.
pub(super) struct Call<'a> {
    pub signature: &'static Signature,
    pub args: &'a [Argument<'a>],
    /// The tensors among the arguments, each with what the call may do to it.
    tensors: &'a [(Part<'a>, Access)],
    pub device: Cow<'a, Device>,
    /// The values that the signature names.
    pub values: Values<'a>,
    pub overlaps: Vec<Overlap>,
    /// The numbers of the tensors that are not dense.
    pub strided: Vec<usize>,
}

impl<'a> Call<'a> {
    /// Checks the arguments, and gives the call to `work`.
    pub fn with<T>(
        signature: &'static Signature,
        args: &'a [Argument<'a>],
        work: impl FnOnce(&Call<'_>) -> Result<T>,
    ) -> Result<T> {
        check_types(args, signature)?;
        let device = device_of(args, |index| signature.param_name(index))?;
        let mut tensors: SmallVec<[(Part<'_>, Access); 8]> = SmallVec::new();
        for operand in operands(args) {
            tensors.push(operand);
        }
        let mut call = Call {
            signature,
            args,
            tensors: &tensors,
            device,
            values: Values::default(),
            overlaps: aliasing::overlaps(tensors.iter().copied()),
            strided: Vec::new(),
        };
        call.values.read(&signature.values, 0, signature, args)?;
        for (number, (&(part, _), tensor)) in call.tensors.iter().zip(&signature.tensors).enumerate() {
            if !part.is_dense() {
                call.strided.push(number);
            }
            for (axis, (formula, &extent)) in tensor.shape.iter().zip(part.dims()).enumerate() {
                if call.values.evaluate(formula)? != extent as i64 {
                    return Err(call.wrong_extent(tensor, part.dims(), axis));
                }
            }
        }
        work(&call)
    }

    fn tensors(&self) -> impl Iterator<Item = Part<'_>> {
        self.tensors.iter().map(|(part, _)| *part)
    }

    fn wrong_extent(&self, tensor: &Tensor, dims: &[usize], axis: usize) -> Error {
        let Tensor { name, shape, shape_text, .. } = tensor;
        let [Step::Value(index)] = shape[axis].0[..] else {
            let values = self.values.listed();
            return Error::argument(format!(
                "`{name}` has shape {dims:?}, but must have shape {shape_text}{values}"
            ));
        };
        let value = &self.signature.values[index];
        let supplier = match self.args[value.param].part() {
            Some(other) => {
                format!("in `{}`, of shape {:?}", self.signature.param_name(value.param), other.dims())
            }
            None => "as an argument".to_string(),
        };
        let wanted = format!("`{}` is {} {supplier}", value.name, self.values.numbers[index]);
        Error::argument(format!("{wanted}, but {} in `{name}`, of shape {dims:?}", dims[axis]))
    }

    /// Whether a view with an offset keeps kernels from assuming that tensors start on 16 bytes.
    pub fn is_misaligned(&self) -> bool {
        self.tensors().any(|part| !part.address().is_multiple_of(ALIGNMENT as u64))
    }

    /// Whether the caller has neither a tensor nor a stream, and so no device to wait on for the call's faults.
    pub fn leaves_nothing_to_wait_on(&self) -> bool {
        let Signature { results, params, .. } = self.signature;
        results.is_empty() && params.iter().all(|param| matches!(param, Param::Scalar(..)))
    }

    /// The bytes of a scalar argument.
    pub fn scalar(&self, param: usize) -> [u8; 8] {
        if let Kind::Scalar(_, bytes) = self.args[param].0 { bytes } else { [0; 8] }
    }

    /// The device whose stream `launch` runs on.
    pub fn device_for(&self, launch: &Launch) -> &Device {
        launch.stream.and_then(|param| self.args[param].as_stream()).unwrap_or(&self.device)
    }
}

/// A call that has met the requirements of one executable.
pub(super) struct Binding<'a> {
    pub call: &'a Call<'a>,
    pub code: &'a Arc<Code>,
    /// That of the code.
    pub executable: &'a Executable,
    /// The values that the executable's formulas read.
    pub values: Values<'a>,
    scratch: Vec<Arc<Storage>>,
    /// What launches read in place of the arguments with these numbers, which overlap one that is written.
    copies: Vec<(usize, Arc<Storage>)>,
}

impl<'a> Binding<'a> {
    /// A binding that has yet to [meet the requirements](Binding::check).
    pub fn new(call: &'a Call<'a>, code: &'a Arc<Code>) -> Binding<'a> {
        let executable = &*code.executable;
        Binding { call, code, executable, values: Values::default(), scratch: Vec::new(), copies: Vec::new() }
    }

    /// Reads the values of the executable, and checks its requirements.
    pub fn check(&mut self) -> Result<()> {
        let Binding { call, executable, .. } = *self;
        match self.code.has_values_of_signature {
            true => self.values.copy_from(&call.values),
            false => self.values.read(&executable.values, executable.counters, call.signature, call.args)?,
        }
        self.values.check(&executable.requirements)
    }

    /// Whether TMA is sure to take `map` in every launch. A scratch tensor is not allocated yet, but will be aligned.
    pub fn suits(&self, map: &OptionalMap) -> bool {
        let values = &self.values.numbers[..self.executable.values.len()];
        let Some(part) = self.call.tensors().nth(map.tensor) else { return map.suits(values, 0) };
        part.address().is_multiple_of(tensor_map::ALIGNMENT) && map.suits(values, part.len())
    }

    /// Allocates the scratch tensors, each on the stream of the first launch that writes it, and any copies.
    pub fn allocate(&mut self) -> Result<()> {
        let Binding { call, executable, .. } = *self;
        let scratch = executable.scratch.iter().zip(&executable.overwritten_if);
        for (number, (tensor, overwritten_if)) in (call.signature.tensors.len()..).zip(scratch) {
            let writer = executable.launches.iter().find(|launch| launch.outputs.contains(&number));
            let device = writer
                .or(executable.launches.first())
                .map_or(&*call.device, |launch| call.device_for(launch));
            // A negative extent is in a branch that is not taken, or that fails its own check.
            let extent =
                |formula: &Formula| -> Result<usize> { Ok(self.values.evaluate(formula)?.max(0) as usize) };
            let dims = tensor.shape.iter().map(extent).collect::<Result<Dims>>()?;
            let holds = |condition: &Formula| -> bool { condition.evaluate(&self.values.numbers) >= Some(0) };
            let is_overwritten =
                overwritten_if.as_ref().is_some_and(|conditions| conditions.iter().all(holds));
            let contents = if is_overwritten { Contents::Overwritten } else { Contents::Zeros };
            self.scratch.push(Storage::allocate(device, tensor.element, &dims, contents)?);
        }
        for &Overlap { other, .. } in call.overlaps.iter().filter(|overlap| overlap.needs_a_copy(executable))
        {
            if self.copies.iter().all(|(known, _)| *known != other) {
                let original = self.original(other);
                let copy = Storage::allocate(
                    &call.device,
                    original.storage.element,
                    original.dims(),
                    Contents::Overwritten,
                )?;
                self.copies.push((other, copy));
            }
        }
        Ok(())
    }

    /// Brings the copies that `launch` reads up to date with the launches before it.
    pub fn refresh_copies(&self, launch: &Launch) -> Result<()> {
        for (number, copy) in self.copies.iter().filter(|(number, _)| launch.inputs.contains(number)) {
            if let Some(stream) = copy.device.stream() {
                self.call.tensors().try_for_each(|part| part.acquire(stream, Access::Read))?;
            }
            // SAFETY: only this call has the copy, which is as large as the argument, and its stream has acquired that.
            unsafe { copy.whole().overwrite(self.original(*number))? };
        }
        Ok(())
    }

    /// What launches use for the tensor with this number.
    #[inline]
    pub fn tensor(&self, number: usize) -> Part<'_> {
        match self.copies.iter().find(|(copied, _)| *copied == number) {
            Some((_, copy)) => copy.whole(),
            None => self.original(number),
        }
    }

    fn original(&self, number: usize) -> Part<'_> {
        match self.call.tensors.get(number) {
            Some((part, _)) => *part,
            None => self.scratch[number - self.call.tensors.len()].whole(),
        }
    }

    fn originals(&self) -> impl Iterator<Item = Part<'_>> {
        self.call.tensors().chain(self.scratch.iter().map(Storage::whole))
    }

    /// The name in the source of the tensor with this number.
    pub fn tensor_name(&self, number: usize) -> &'a str {
        let params = &self.call.signature.tensors;
        &params.get(number).unwrap_or_else(|| &self.executable.scratch[number - params.len()]).name
    }

    /// Every tensor that the launches may use.
    pub fn operands(&self) -> impl Operands<'_> {
        let scratch = self.scratch.iter().map(|storage| (storage.whole(), Access::Write));
        let copies = self.copies.iter().map(|(_, copy)| (copy.whole(), Access::Read));
        self.call.tensors.iter().copied().chain(scratch).chain(copies)
    }

    pub fn check_canaries(&self) -> Result<()> {
        if !canaries::are_wanted() {
            return Ok(());
        }
        for (number, part) in self.originals().enumerate() {
            part.storage.check_canaries(&self.call.signature.name, self.tensor_name(number))?;
        }
        Ok(())
    }

    pub fn results(&self) -> Vec<Arc<Storage>> {
        self.executable.results.iter().map(|&index| self.scratch[index].clone()).collect()
    }
}
