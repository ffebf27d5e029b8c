//! The forward pass, as two kinds of graph: the prefill of a whole prompt, and a step that decodes one token.
//!
//! Each of them ends by drawing a token and appending it to the text, all on the device. So the host can queue any number of
//! steps, and read their tokens later.

use croq_kernels::{Sampling, add_rms_norm, attention, embedding, gemm};
use croq_kernels::{paged_attention, rope_and_cache, sample, swiglu};
use croqtile::prelude::*;
use croqtile::{Graph, Result};

use crate::config::Config;
use crate::model::{Layer, Matrix, Model, Vector};

include_croq!("src/decode.co");

/// Our own attention takes one launch, but has only a block for each head. In a longer text than this, the library's is
/// quicker, since it shares the cache between all the multiprocessors.
const LONGEST_SHORT_TEXT: usize = 2048;

/// The keys or the values of a layer, as one page: `[1, tokens, kv_heads, head_size]`.
type Cache = Tensor<bf16, (usize, usize, usize, usize)>;

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub prompt: &'a [u32],
    /// The most tokens of the prompt and the answer together.
    pub capacity: usize,
    /// The steps between two reads of the tokens.
    pub batch: usize,
    pub sampling: Sampling,
    pub seed: u64,
}

/// One text, and the graphs that extend it.
pub struct Generator<'a> {
    pub request: Request<'a>,
    state: State<'a>,
    prefill: Graph,
    short_step: Graph,
    long_step: Option<Graph>,
}

impl<'a> Generator<'a> {
    /// Capturing the graphs compiles their kernels, and runs none.
    pub fn new(model: &'a Model, request: Request<'a>) -> Result<Generator<'a>> {
        let device = model.embeddings.device();
        let mut state = State::new(model, request)?;
        let prefill = device.capture(|| state.prefill(request.prompt.len()))?;
        let short_step = device.capture(|| state.step(false))?;
        let can_be_long = request.capacity > LONGEST_SHORT_TEXT;
        let long_step = can_be_long.then(|| device.capture(|| state.step(true))).transpose()?;
        Ok(Generator { request, state, prefill, short_step, long_step })
    }

    /// Queues the work that draws the first token after the prompt.
    pub fn start(&self) -> Result<()> {
        self.prefill.launch()
    }

    /// Queues the step that draws the next token for a text of this length.
    pub fn extend(&self, length: usize) -> Result<()> {
        self.long_step.as_ref().filter(|_| length > LONGEST_SHORT_TEXT).unwrap_or(&self.short_step).launch()
    }

    /// Waits, and reads the tokens from `start` to just before `end`.
    pub fn tokens(&self, start: usize, end: usize) -> Result<Vec<u32>> {
        Ok(bytemuck::cast_slice(&self.state.tokens.narrow(0, start, end - start)?.to_vec()?).into())
    }

    /// Waits, and reads the logits from which the last token was drawn.
    pub fn logits(&self) -> Result<Vec<f32>> {
        self.state.logits.to_vec()
    }
}

/// What one step passes to the next, and one kernel of a step to the next.
struct State<'a> {
    model: &'a Model,
    sampling: Sampling,
    random: Tensor<u64, (Const<1>,)>,
    tokens: Vector<i32>,
    length: Tensor<i32, (Const<1>,)>,
    caches: Vec<[Cache; 2]>,
    page_table: Matrix<i32>,
    /// The cosines and the sines of RoPE for the last token.
    turns: Tensor<f32, (Const<2>, usize)>,
    /// The residual stream of the last token.
    x: Vector,
    q: Matrix,
    attended: Vector,
    gated: Vector,
    logits: Tensor<f32, (Const<1>, usize)>,
    drawn: Tensor<i32, (Const<1>,)>,
}

impl<'a> State<'a> {
    fn new(model: &'a Model, request: Request<'_>) -> Result<State<'a>> {
        let Request { prompt, capacity, sampling, seed, .. } = request;
        let Config { hidden, intermediate, heads, kv_heads, head_size, vocabulary, .. } = model.config;
        let device = model.embeddings.device();
        let cache = || -> Result<Cache> { Tensor::zeros(device, (1, capacity, kv_heads, head_size)) };
        let mut tokens = Tensor::zeros(device, (capacity,))?;
        tokens.narrow_mut(0, 0, prompt.len())?.copy_from_slice(bytemuck::cast_slice(prompt))?;
        Ok(State {
            model,
            sampling,
            random: Tensor::full(device, shape![1], seed)?,
            tokens,
            length: Tensor::zeros(device, shape![1])?,
            caches: model.layers.iter().map(|_| Ok([cache()?, cache()?])).collect::<Result<_>>()?,
            page_table: Tensor::zeros(device, (1, 1))?,
            turns: Tensor::zeros(device, shape![2, head_size / 2])?,
            x: Tensor::zeros(device, (hidden,))?,
            q: Tensor::zeros(device, (heads, head_size))?,
            attended: Tensor::zeros(device, (heads * head_size,))?,
            gated: Tensor::zeros(device, (intermediate,))?,
            logits: Tensor::zeros(device, shape![1, vocabulary])?,
            drawn: Tensor::zeros(device, shape![1])?,
        })
    }

    /// Runs the first `count` tokens together, on the library's kernels.
    fn prefill(&mut self, count: usize) -> Result<()> {
        let Model { config, embeddings, layers, frequencies, .. } = self.model;
        let Config { hidden, intermediate, heads, kv_heads, head_size, epsilon, .. } = *config;
        let rows = |width: usize| -> Result<Matrix> { Tensor::zeros(embeddings.device(), (count, width)) };
        let mut x = rows(hidden)?;
        // Each norm first adds this to `x`.
        let mut update = rows(hidden)?;
        let mut normed = rows(hidden)?;
        let mut qkv = rows((heads + 2 * kv_heads) * head_size)?;
        let mut attended = rows(heads * head_size)?;
        let mut gate_up = rows(2 * intermediate)?;
        let mut gated = rows(intermediate)?;

        let prompt = self.tokens.narrow(0, 0, count)?;
        let (positions, sequences, starts) = describe_prompt(&prompt, &mut self.length)?;
        embedding(embeddings, &prompt, &mut update)?;
        for (index, layer) in layers.iter().enumerate() {
            add_rms_norm(&update, &layer.attention_norm, &mut x, &mut normed, epsilon)?;
            gemm(&normed, &layer.qkv, &mut qkv, &Default::default())?;
            let all_heads = qkv.reshape_mut((count, heads + 2 * kv_heads, head_size))?;
            let (mut q, kv) = all_heads.split_at_mut(1, heads)?;
            let (mut k, v) = kv.split_at_mut(1, kv_heads)?;
            let [keys, values] = &mut self.caches[index];
            let pages = &self.page_table;
            rope_and_cache(&mut q, &mut k, &v, frequencies, &positions, &sequences, pages, keys, values)?;

            // Only the last token's logits are wanted, so it goes through the rest of the last layer alone.
            if index + 1 == layers.len() {
                self.x.copy_from(&x.index(count - 1)?)?;
                self.q.copy_from(&q.index(count - 1)?)?;
                self.finish_layer(index, count > LONGEST_SHORT_TEXT)?;
                break;
            }
            let out = &mut attended.reshape_mut(q.shape())?;
            attention(&q, &k, &v, &starts, &starts, out, &Default::default())?;
            gemm(&attended, &layer.output, &mut update, &Default::default())?;

            add_rms_norm(&update, &layer.mlp_norm, &mut x, &mut normed, epsilon)?;
            gemm(&normed, &layer.gate_up, &mut gate_up, &Default::default())?;
            let (gate, up) = gate_up.split_at_mut(1, intermediate)?;
            swiglu(&gate, &up, &mut gated)?;
            gemm(&gated, &layer.down, &mut update, &Default::default())?;
        }
        self.draw()
    }

    /// Runs the last token, in five launches a layer.
    fn step(&mut self, is_long: bool) -> Result<()> {
        let Config { hidden, epsilon, .. } = self.model.config;
        let (rows, threads) = self.block(1, 8, hidden);
        for (index, Layer { attention_norm, qkv, .. }) in self.model.layers.iter().enumerate() {
            let State { x, turns, length, q, caches, .. } = self;
            let [keys, values] = &mut caches[index];
            project_heads(x, attention_norm, epsilon, qkv, turns, length, q, keys, values, rows, threads)?;
            self.finish_layer(index, is_long)?;
        }
        self.draw()
    }

    /// The part of a layer that follows the write to its cache.
    fn finish_layer(&mut self, index: usize, is_long: bool) -> Result<()> {
        let Config { hidden, intermediate, heads, head_size, epsilon, .. } = self.model.config;
        let Layer { output, mlp_norm, gate_up, down, .. } = &self.model.layers[index];
        let [keys, values] = &self.caches[index];
        if is_long {
            let q = self.q.reshape((1, heads, head_size))?;
            let out = &mut self.attended.reshape_mut(q.shape())?;
            paged_attention(&q, keys, values, &self.page_table, &self.length, out, &Default::default())?;
        } else {
            let (run, threads) = if self.wants_one_thread() { (head_size as i32, 1) } else { (8, 512) };
            attend(&self.q, keys, values, &self.length, &mut self.attended, 8, run, threads)?;
        }
        let (rows, threads) = self.block(2, 1, heads * head_size);
        project_and_add(&self.attended, output, &mut self.x, rows, threads)?;
        let (rows, threads) = self.block(1, 2, hidden);
        project_gated(&self.x, mlp_norm, epsilon, gate_up, &mut self.gated, rows, threads)?;
        let (rows, threads) = self.block(4, 2, intermediate);
        project_and_add(&self.gated, down, &mut self.x, rows, threads)
    }

    /// Draws a token from the residual stream, and makes it the last one.
    fn draw(&mut self) -> Result<()> {
        let Model { config, embeddings, norm, head, frequencies, .. } = self.model;
        let (rows, threads) = self.block(2, 2, config.hidden);
        let State { x, logits, random, drawn, tokens, length, turns, .. } = self;
        project_logits(x, norm, config.epsilon, head.as_ref().unwrap_or(embeddings), logits, rows, threads)?;
        sample(logits, random, drawn, self.sampling)?;
        advance(drawn, embeddings, frequencies, tokens, length, x, turns)
    }

    /// The rows and the threads of a block, where each thread is to make this many `loads` from a row. The callers' numbers
    /// are the fastest on an H200.
    fn block(&self, rows: i32, loads: usize, columns: usize) -> (i32, i32) {
        let threads = columns.div_ceil(8 * loads).next_multiple_of(32).min(512);
        if self.wants_one_thread() { (1, 1) } else { (rows, threads as i32) }
    }

    /// On the CPU, threads that wait for each other are slow. The checked device is there to check what a GPU would run.
    fn wants_one_thread(&self) -> bool {
        self.x.device().arch().is_none() && !self.x.device().is_checked()
    }
}
