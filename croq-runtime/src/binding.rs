//! Binds a call's arguments to its plan, and checks them.

use croq_core::plan::{Formula, Launch, Param, Plan, Relation, Requirement, Step, Type, fill_in};

use crate::aliasing::{self, Overlap};
use crate::device::Device;
use crate::element::{Element, bytes_of};
use crate::error::{Error, Result};
use crate::memory::{ALIGNMENT, Access, Memory};
use crate::storage::{Operands, Storage};
use crate::tensor::{AsView, AsViewMut};

/// A list of extents and `int` arguments that is usually too short to need the heap.
pub(crate) type Values = smallvec::SmallVec<[i64; 8]>;

/// One argument of a call.
pub struct Argument<'a>(pub(crate) Kind<'a>);

pub(crate) enum Kind<'a> {
    Tensor { storage: &'a Storage, is_mutable: bool },
    Scalar(Type, [u8; 8]),
    Stream(&'a Device),
}

impl<'a> Argument<'a> {
    /// A tensor to read.
    pub fn tensor<T: 'a, S: 'a>(tensor: &'a impl AsView<T, S>) -> Argument<'a> {
        Argument(Kind::Tensor { storage: tensor.as_view().storage(), is_mutable: false })
    }

    /// A tensor to write.
    pub fn tensor_mut<T: 'a, S: 'a>(tensor: &'a mut impl AsViewMut<T, S>) -> Argument<'a> {
        Argument(Kind::Tensor { storage: tensor.as_view_mut().storage(), is_mutable: true })
    }

    /// A number.
    pub fn scalar<T: Element>(value: T) -> Argument<'a> {
        let mut bytes = [0; 8];
        bytes[..size_of::<T>()].copy_from_slice(bytes_of(&[value]));
        Argument(Kind::Scalar(T::TYPE, bytes))
    }

    /// The device whose stream a launch is to run on.
    pub fn stream(device: &'a Device) -> Argument<'a> {
        Argument(Kind::Stream(device))
    }

    /// Its memory, if the call may write that.
    pub(crate) fn written(&self) -> Option<&'a Memory> {
        if let Kind::Tensor { storage, is_mutable: true } = self.0 { Some(&storage.memory) } else { None }
    }

    pub(crate) fn as_stream(&self) -> Option<&'a Device> {
        if let Kind::Stream(device) = self.0 { Some(device) } else { None }
    }

    pub(crate) fn storage(&self) -> Option<&'a Storage> {
        if let Kind::Tensor { storage, .. } = self.0 { Some(storage) } else { None }
    }

    fn suits(&self, param: &Param, plan: &Plan) -> bool {
        match (&self.0, param) {
            (Kind::Scalar(ty, _), Param::Scalar(_, wanted)) => ty == wanted,
            (Kind::Stream(_), Param::Stream(_)) => true,
            (Kind::Tensor { storage, is_mutable }, Param::Tensor(index)) => {
                let wanted = &plan.tensors[*index];
                (storage.element, storage.dims.len()) == (wanted.element, wanted.shape.len())
                    && (*is_mutable || !wanted.is_mutable)
            }
            _ => false,
        }
    }
}

/// A call whose arguments have passed the function's checks.
pub(crate) struct Binding<'a> {
    pub plan: &'static Plan,
    pub device: Device,
    pub values: Values,
    args: &'a [Argument<'a>],
    /// The tensors that the call allocates, which follow the arguments in the plan.
    pub own: Vec<Storage>,
    pub overlaps: Vec<Overlap>,
    /// What launches read in place of these arguments, which overlap one that is written.
    copies: Vec<(usize, Storage)>,
}

impl<'a> Binding<'a> {
    pub fn new(plan: &'static Plan, args: &'a [Argument<'a>]) -> Result<Binding<'a>> {
        if args.len() != plan.params.len()
            || !args.iter().zip(&plan.params).all(|(arg, param)| arg.suits(param, plan))
        {
            return Err(Error::argument("the arguments do not have the types of its parameters"));
        }
        let value = |value: &croq_core::plan::Value| -> i64 {
            match args[value.param].0 {
                Kind::Tensor { storage, .. } => storage.dims[value.axis.unwrap_or(0)] as i64,
                Kind::Scalar(ty, bytes) => integer(ty, bytes),
                Kind::Stream(_) => 0,
            }
        };
        let name = |index: usize| -> &str {
            match &plan.params[index] {
                Param::Tensor(tensor) => &plan.tensors[*tensor].name,
                Param::Scalar(name, _) | Param::Stream(name) => name,
            }
        };
        let mut values: Values = plan.values.iter().map(value).collect();
        values.resize(values.len() + plan.counters, 0);
        let binding = Binding {
            plan,
            device: device_of(args, name)?,
            values,
            args,
            own: Vec::new(),
            overlaps: aliasing::overlaps(operands(args)),
            copies: Vec::new(),
        };
        binding.check_shapes()?;
        binding.check(&plan.requirements)?;
        Ok(binding)
    }

    pub fn evaluate(&self, formula: &Formula) -> Result<i64> {
        formula.evaluate(&self.values).ok_or_else(|| {
            Error::argument(format!("its index arithmetic overflows 64 bits{}", self.known_values()))
        })
    }

    /// `, with M = 3, K = 5`.
    fn known_values(&self) -> String {
        let each = self
            .plan
            .values
            .iter()
            .zip(&self.values)
            .map(|(value, known)| format!("{} = {known}", value.name));
        if self.plan.values.is_empty() {
            String::new()
        } else {
            format!(", with {}", each.collect::<Vec<String>>().join(", "))
        }
    }

    fn check_shapes(&self) -> Result<()> {
        for (storage, tensor) in self.args.iter().filter_map(Argument::storage).zip(&self.plan.tensors) {
            for (&actual, formula) in storage.dims.iter().zip(&tensor.shape) {
                let wanted = self.evaluate(formula)?;
                if wanted == actual as i64 {
                    continue;
                }
                let (name, dims) = (&tensor.name, &storage.dims);
                return Err(Error::argument(match formula.0[..] {
                    [Step::Value(index)] => {
                        let value = &self.plan.values[index];
                        let other = match (&self.plan.params[value.param], self.args[value.param].storage()) {
                            (Param::Tensor(other), Some(storage)) => format!(
                                "in `{}`, of shape {:?}",
                                self.plan.tensors[*other].name, storage.dims
                            ),
                            _ => "as an argument".to_string(),
                        };
                        format!(
                            "`{}` is {wanted} {other}, but {actual} in `{name}`, of shape {dims:?}",
                            value.name
                        )
                    }
                    _ => format!(
                        "`{name}` has shape {dims:?}, but must have shape {}{}",
                        tensor.shape_text,
                        self.known_values()
                    ),
                }));
            }
        }
        Ok(())
    }

    pub fn check(&self, requirements: &[Requirement]) -> Result<()> {
        for Requirement { sides, relation, message } in requirements {
            let (left, right) = (self.evaluate(&sides[0])?, self.evaluate(&sides[1])?);
            let holds = match relation {
                Relation::Equal => left == right,
                Relation::Different => left != right,
                Relation::AtMost => left <= right,
            };
            if !holds {
                return Err(Error::argument(fill_in(message, [&left, &right]) + &self.known_values()));
            }
        }
        Ok(())
    }

    /// Allocates the tensors that the function declares, each on the stream of the first launch that writes it.
    pub fn allocate(&mut self) -> Result<()> {
        let given = self.args.iter().filter_map(Argument::storage).count();
        for (index, tensor) in self.plan.tensors.iter().enumerate().skip(given) {
            let launches = &self.plan.launches;
            let first = launches.iter().find(|launch| launch.outputs.contains(&index)).or(launches.first());
            let device = first.map_or(&self.device, |launch| self.device_for(launch));
            let dims = tensor
                .shape
                .iter()
                // One that is negative is in a branch that is not taken, or that fails its own check.
                .map(|extent| Ok(self.evaluate(extent)?.max(0) as usize))
                .collect::<Result<Vec<usize>>>()?;
            let storage = Storage::zeroed(device, tensor.element, dims)?;
            self.own.push(storage);
        }
        for &Overlap { other, .. } in self.overlaps.iter().filter(|overlap| overlap.needs_a_copy(self.plan)) {
            if self.copies.iter().all(|(known, _)| *known != other) {
                let Storage { element, dims, .. } = self.original(other);
                let copy = Storage::zeroed(&self.device, *element, dims.clone())?;
                self.copies.push((other, copy));
            }
        }
        Ok(())
    }

    /// Brings the copies that `launch` reads up to date with the launches before it.
    pub fn refresh_copies(&self, launch: &Launch) -> Result<()> {
        for (index, copy) in self.copies.iter().filter(|(index, _)| launch.inputs.contains(index)) {
            if let Some(stream) = copy.device.stream() {
                operands(self.args).try_for_each(|(storage, _)| storage.memory.lend(stream, Access::Read))?;
            }
            // SAFETY: only this call has the copy, which is as large as the argument, and that is lent to its stream.
            unsafe { copy.memory.overwrite(&self.original(*index).memory)? };
        }
        Ok(())
    }

    /// What launches use for an entry of the plan's tensors.
    pub fn tensor(&self, index: usize) -> &Storage {
        match self.copies.iter().find(|(own, _)| *own == index) {
            Some((_, copy)) => copy,
            None => self.original(index),
        }
    }

    fn original(&self, index: usize) -> &Storage {
        self.args
            .iter()
            .filter_map(Argument::storage)
            .chain(&self.own)
            .nth(index)
            .expect("every tensor is bound or allocated")
    }

    /// Whether a view with an offset keeps its kernels from assuming that tensors start on 16 bytes.
    pub fn is_misaligned(&self) -> bool {
        self.args
            .iter()
            .filter_map(Argument::storage)
            .any(|storage| !storage.memory.address().is_multiple_of(ALIGNMENT as u64))
    }

    /// Every tensor that its launches may use.
    pub fn operands(&self) -> impl Operands<'_> {
        let own = self.own.iter().map(|storage| (storage, Access::Write));
        operands(self.args).chain(own).chain(self.copies.iter().map(|(_, copy)| (copy, Access::Read)))
    }

    pub fn check_canaries(&self) -> Result<()> {
        let storages = self.args.iter().filter_map(Argument::storage).chain(&self.own);
        for (storage, tensor) in storages.zip(&self.plan.tensors) {
            storage.check_canaries(&self.plan.name, &tensor.name)?;
        }
        Ok(())
    }

    pub fn scalar(&self, param: usize) -> [u8; 8] {
        if let Kind::Scalar(_, bytes) = self.args[param].0 { bytes } else { [0; 8] }
    }

    /// Where `launch` runs.
    pub fn device_for(&self, launch: &Launch) -> &Device {
        launch.stream.and_then(|param| self.args[param].as_stream()).unwrap_or(&self.device)
    }

    pub fn into_result(mut self) -> Option<Storage> {
        let from_end = self.plan.tensors.len() - self.plan.result?;
        Some(self.own.swap_remove(self.own.len() - from_end))
    }
}

pub(crate) fn operands<'a>(args: &'a [Argument<'a>]) -> impl Operands<'a> {
    args.iter().filter_map(|arg| match arg.0 {
        Kind::Tensor { storage, is_mutable: true } => Some((storage, Access::Write)),
        Kind::Tensor { storage, is_mutable: false } => Some((storage, Access::Read)),
        Kind::Scalar(..) | Kind::Stream(_) => None,
    })
}

/// An integer argument of up to 32 bits.
fn integer(ty: Type, [a, b, c, d, ..]: [u8; 8]) -> i64 {
    match ty {
        Type::Bool | Type::U8 => a.into(),
        Type::S8 => i8::from_ne_bytes([a]).into(),
        Type::U16 => u16::from_ne_bytes([a, b]).into(),
        Type::S16 => i16::from_ne_bytes([a, b]).into(),
        Type::U32 => u32::from_ne_bytes([a, b, c, d]).into(),
        _ => i32::from_ne_bytes([a, b, c, d]).into(),
    }
}

/// The device of the first tensor that is written, or else read, or else of the first stream.
pub(crate) fn device_of<'n>(args: &[Argument<'_>], name: impl Fn(usize) -> &'n str) -> Result<Device> {
    let placed = || -> _ {
        args.iter().enumerate().filter_map(|(index, arg)| match &arg.0 {
            Kind::Tensor { storage, is_mutable } => Some((u8::from(!is_mutable), index, &storage.device)),
            Kind::Stream(device) => Some((2, index, *device)),
            Kind::Scalar(..) => None,
        })
    };
    let Some((_, chosen_index, chosen)) = placed().min_by_key(|(rank, ..)| *rank) else {
        return Device::auto();
    };
    for (_, index, device) in placed().filter(|(.., device)| !device.shares_memory_with(chosen)) {
        Device::require_together([(name(index), device), (name(chosen_index), chosen)])?;
    }
    Ok(chosen.clone())
}
