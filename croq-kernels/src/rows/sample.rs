//! Drawing the next token from logits.

use croqtile::{AsView, AsViewMut, Result, Shape};

use super::shapes::{Rank1, Rank2, dynamic, dynamic_mut};
use super::{RowElement, argmax, kernels};

/// How [`sample`] chooses. The default draws from the softmax of all the logits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    /// It divides the logits. At 0, the highest logit wins.
    pub temperature: f32,
    /// Only this many of the highest logits are kept, or all of them if it is 0.
    pub top_k: usize,
    /// Of those, only the fewest highest ones are kept that have this share of their probability. It is from 0 to 1.
    pub top_p: f32,
}

impl Default for Sampling {
    fn default() -> Sampling {
        Sampling { temperature: 1.0, top_k: 0, top_p: 1.0 }
    }
}

/// Draws one token for each row of `logits`, which is `[sequences, vocabulary]`. `state` and `tokens` are `[sequences]`.
///
/// Each sequence has its own random state. Start it as any seed, with a different one for each sequence. A draw advances it,
/// so each replay of a graph draws anew.
///
/// A logit that equals the lowest one kept is kept too. A NaN counts as `-inf`, and a row of nothing else gives token 0.
/// With a `temperature` of 0 or a `top_k` of 1, this is [`argmax`] and leaves `state` as it is.
pub fn sample<T, Logits, State, Tokens>(
    logits: &impl AsView<T, Logits>,
    state: &mut impl AsViewMut<u64, State>,
    tokens: &mut impl AsViewMut<i32, Tokens>,
    options: Sampling,
) -> Result<()>
where
    T: RowElement,
    Logits: Shape<Dynamic = Rank2>,
    State: Shape<Dynamic = Rank1>,
    Tokens: Shape<Dynamic = Rank1>,
{
    let logits = dynamic(logits)?;
    let mut state = dynamic_mut(state)?;
    let mut tokens = dynamic_mut(tokens)?;
    let Sampling { temperature, top_k, top_p } = options;
    let is_temperature_valid = (0.0..f32::INFINITY).contains(&temperature);
    let is_top_p_valid = (0.0..=1.0).contains(&top_p);
    kernels::sample(&logits, &state, &tokens, is_temperature_valid.into(), is_top_p_valid.into())?;
    if temperature == 0.0 || top_k == 1 {
        return argmax(&logits, &mut tokens);
    }
    let top_k = if top_k < logits.shape().1 { top_k as i32 } else { 0 };
    kernels::draw(&logits, &mut state, &mut tokens, temperature, top_k, top_p)
}
