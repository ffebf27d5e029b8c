//! The arguments of a call, as a wrapper passes them.

use std::borrow::Cow;

use croq_core::plan::{Param, Signature, Type};

use crate::base::element::Element;
use crate::base::error::{Error, Result};
use crate::device::Device;
use crate::device::memory::Access;
use crate::tensor::part::{Operands, Part};
use crate::tensor::types::{AsView, AsViewMut};

/// One argument of a call.
pub struct Argument<'a>(pub(crate) Kind<'a>);

pub(crate) enum Kind<'a> {
    Tensor { part: Part<'a>, is_mutable: bool },
    Scalar(Type, [u8; 8]),
    Stream(&'a Device),
}

impl<'a> Argument<'a> {
    /// A tensor to read.
    pub fn tensor<T: 'a, S: 'a>(tensor: &'a impl AsView<T, S>) -> Argument<'a> {
        Argument(Kind::Tensor { part: tensor.part(), is_mutable: false })
    }

    /// A tensor to write.
    pub fn tensor_mut<T: 'a, S: 'a>(tensor: &'a mut impl AsViewMut<T, S>) -> Argument<'a> {
        Argument(Kind::Tensor { part: (*tensor).part(), is_mutable: true })
    }

    /// A number.
    pub fn scalar<T: Element>(value: T) -> Argument<'a> {
        let mut bytes = [0; 8];
        bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
        Argument(Kind::Scalar(T::TYPE, bytes))
    }

    /// The device whose stream a launch is to run on.
    pub fn stream(device: &'a Device) -> Argument<'a> {
        Argument(Kind::Stream(device))
    }

    /// Its elements, if the call may write those.
    pub(crate) fn written(&self) -> Option<Part<'a>> {
        if let Kind::Tensor { part, is_mutable: true } = self.0 { Some(part) } else { None }
    }

    pub(crate) fn as_stream(&self) -> Option<&'a Device> {
        if let Kind::Stream(device) = self.0 { Some(device) } else { None }
    }

    pub(crate) fn part(&self) -> Option<Part<'a>> {
        if let Kind::Tensor { part, .. } = self.0 { Some(part) } else { None }
    }

    fn suits(&self, param: &Param, signature: &Signature) -> bool {
        match (&self.0, param) {
            (Kind::Scalar(ty, _), Param::Scalar(_, wanted)) => ty == wanted,
            (Kind::Stream(_), Param::Stream(_)) => true,
            (Kind::Tensor { part, is_mutable }, Param::Tensor(index)) => {
                let wanted = &signature.tensors[*index];
                part.storage.element == wanted.element
                    && part.dims().len() == wanted.shape.len()
                    && (*is_mutable || !wanted.is_mutable)
            }
            _ => false,
        }
    }
}

/// Fails unless each argument has the type and the rank of its parameter.
pub(super) fn check_types(args: &[Argument<'_>], signature: &Signature) -> Result<()> {
    let mut pairs = args.iter().zip(&signature.params);
    if args.len() == signature.params.len() && pairs.all(|(arg, param)| arg.suits(param, signature)) {
        return Ok(());
    }
    Err(Error::argument("the arguments do not have the types of its parameters"))
}

/// The tensors among `args`, each with what the call may do to it.
pub(crate) fn operands<'a>(args: &'a [Argument<'a>]) -> impl Operands<'a> {
    args.iter().filter_map(|arg| match arg.0 {
        Kind::Tensor { part, is_mutable: true } => Some((part, Access::Write)),
        Kind::Tensor { part, is_mutable: false } => Some((part, Access::Read)),
        Kind::Scalar(..) | Kind::Stream(_) => None,
    })
}

/// The device of the first tensor that is written, or else read, or else of the first stream. All must share its memory.
pub(super) fn device_of<'a, 'n>(
    args: &[Argument<'a>],
    name: impl Fn(usize) -> &'n str,
) -> Result<Cow<'a, Device>> {
    let placed = args.iter().enumerate().filter_map(|(index, arg)| match arg.0 {
        Kind::Tensor { part, .. } => Some((index, &part.storage.device)),
        Kind::Stream(device) => Some((index, device)),
        Kind::Scalar(..) => None,
    });
    let mut devices = placed.clone().map(|(_, device)| device);
    if let Some(first) = devices.next()
        && devices.all(|device| device.is(first))
    {
        return Ok(Cow::Borrowed(first));
    }
    let rank = |(index, _): &(usize, &Device)| -> (bool, bool) {
        (args[*index].written().is_none(), args[*index].part().is_none())
    };
    let Some((chosen_index, chosen)) = placed.clone().min_by_key(rank) else {
        return Device::auto().map(Cow::Owned);
    };
    for (index, device) in placed.filter(|(_, device)| !device.shares_memory_with(chosen)) {
        Device::require_together([(name(index), device), (name(chosen_index), chosen)])?;
    }
    Ok(Cow::Borrowed(chosen))
}
