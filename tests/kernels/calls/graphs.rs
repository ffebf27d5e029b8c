//! `Device::capture`, on any device.

use std::panic::{AssertUnwindSafe, catch_unwind};

use croqtile::prelude::*;
use croqtile::{ErrorKind, Graph, LaunchConfig, Result, TensorRef, raw_cuda};

use crate::support::{POISON, assert_fails, integers, matrix};

croq! {
    __co__ void add_to(s32 [M, N] x, s32 [M, N] sum) { parallel {i, j} by [M, N] : block sum.at(i, j) += x.at(i, j); }

    // It counts on its result starting as zeros.
    __co__ s32 [M, N] doubled(s32 [M, N] x) {
        s32 [M, N] y;
        parallel {i, j} by [M, N] : block y.at(i, j) += 2 * x.at(i, j);
        return y;
    }

    __co__ s32 [N] lookup(s32 [M] table, s32 [N] picks) {
        s32 [N] picked;
        parallel i by N : block picked.at(i) = table.at(picks.at(i));
        return picked;
    }

    // It never ends on a 0.
    __co__ void made_odd(s32 [N] x) { parallel i by N : block while (x.at(i) % 2 == 0) x.at(i) /= 2; }

    __co__ int first(s32 [M, N] x) { return x.at(0, 0); }

    __co__ void racy(s32 [N] x) { parallel b by 2 : block x.at(x.at(b)) = b; }
}

raw_cuda! {
    __global__ void write_sevens(bool* flags) { reinterpret_cast<unsigned char*>(flags)[threadIdx.x] = 7; }
}

#[test]
fn a_graph_replays_calls_fills_and_copies_on_what_its_tensors_hold_then() -> Result<()> {
    let device = Device::auto()?;
    let (weights, added) = integers(&device, shape![3, 5], 1)?;
    let mut x = Tensor::zeros(&device, shape![3, 5])?;
    let mut log = Tensor::full(&device, shape![3, 12], POISON)?;
    let graph = device.capture(|| {
        let mut y = doubled(&x)?;
        add_to(&weights, &mut y)?;
        add_to(&Tensor::full(&device, shape![3, 5], 1000)?, &mut y)?;
        log.narrow_mut(1, 1, 5)?.copy_from(&y)?;
        log.narrow_mut(1, 7, 4)?.fill(300)?;
        doubled(&y)
    })?;
    drop(weights);
    // These would take the place of anything that had been freed.
    let others = (0..8).map(|_| Tensor::full(&device, shape![3, 5], -1)).collect::<Result<Vec<_>>>()?;
    assert_eq!(
        (log.to_vec()?, graph.output().to_vec()?),
        (vec![POISON; 36], vec![0; 15]),
        "a capture runs nothing"
    );

    for seed in 2..5 {
        let (new, values) = integers(&device, shape![3, 5], seed)?;
        x.copy_from(&new)?;
        graph.launch()?;
        let y = |row: usize, column: usize| 2 * values[5 * row + column] + added[5 * row + column] + 1000;
        assert_eq!(graph.output().to_vec()?, matrix(3, 5, |row, column| 2 * y(row, column)));
        let logged = |row: usize, column: usize| match column {
            1..=5 => y(row, column - 1),
            7..=10 => 300,
            _ => POISON,
        };
        assert_eq!(log.to_vec()?, matrix(3, 12, logged));
    }

    // The vector is a copy, which a replay does not change.
    let (graph, output) = graph.into_parts();
    let expected = output.to_vec()?;
    let taken = output.into_vec()?;
    x.fill(0).and_then(|()| graph.launch())?;
    assert_eq!(taken, expected);
    others.iter().try_for_each(|other| other.to_vec().map(|values| assert_eq!(values, [-1; 15])))
}

#[test]
fn tensors_that_a_capture_drops_share_their_memory() -> Result<()> {
    let device = Device::auto()?;
    let x = Tensor::full(&device, shape![2, 3], 1)?;
    let mut addresses = std::collections::BTreeSet::new();
    let graph = device.capture(|| {
        (0..9).try_fold(doubled(&x)?, |y, _| {
            addresses.insert(y.address());
            doubled(&y)
        })
    })?;
    assert_eq!(addresses.len(), 2);
    graph.launch().and_then(|()| graph.launch())?;
    assert_eq!(graph.output().to_vec()?, [1024; 6]);
    Ok(())
}

#[test]
fn a_fault_spoils_the_output_of_its_own_replay_only() -> Result<()> {
    let device = Device::auto()?;
    let table = Tensor::from_slice(&device, shape![3], &[12, 20, 7])?;
    let mut picks = Tensor::zeros(&device, shape![2])?;
    let graph = device.capture(|| {
        let mut picked = lookup(&table, &picks)?;
        made_odd(&mut picked).map(|()| picked)
    })?;
    let mut kept = Tensor::zeros(&device, shape![2])?;
    picks.copy_from_slice(&[1, 3])?;
    graph.launch()?;
    kept.copy_from(graph.output())?;
    picks.copy_from_slice(&[1, 0])?;
    graph.launch()?;
    assert_eq!(graph.output().to_vec()?, [5, 3]);
    assert_fails(kept.to_vec(), ErrorKind::Fault, &["`lookup`", "index 3 is out of bounds"]);

    // A loop that data steers does not run on what an earlier call has spoiled.
    let graph = device.capture(|| made_odd(&mut kept))?;
    kept.copy_from(&lookup(&table, &Tensor::full(&device, shape![2], 9)?)?)?;
    graph.launch()?;
    assert_fails(kept.to_vec(), ErrorKind::Fault, &["index 9", "`made_odd`: it has not run"]);
    kept.fill(6).and_then(|()| graph.launch())?;
    assert_eq!(kept.to_vec()?, [3; 2]);
    Ok(())
}

#[test]
fn the_checked_device_checks_each_replay() -> Result<()> {
    let device = Device::cpu_checked();
    let mut x = Tensor::from_slice(&device, shape![4], &[2, 3, 9, 9])?;
    let graph = device.capture(|| racy(&mut x))?;
    graph.launch()?;
    assert_eq!(x.to_vec()?, [2, 3, 0, 1]);
    x.fill(3).and_then(|()| graph.launch())?;
    assert_fails(x.to_vec(), ErrorKind::Fault, &["`racy`", "element [3] of `x`"]);
    Ok(())
}

#[test]
fn a_raw_kernel_is_recorded_and_leaves_valid_bools() -> Result<()> {
    let device = Device::auto()?;
    let mut flags = Tensor::<bool, _>::zeros(&device, shape![3])?;
    let config = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (2, 1, 1), shared_mem_bytes: 0 };
    // SAFETY: it writes two of the three elements.
    device.capture(|| unsafe { write_sevens(config, &mut flags) })?.launch()?;
    // SAFETY: the tensor outlives this, and has three bytes.
    let bytes = unsafe { TensorRef::<u8, _>::from_raw(&device, shape![3], flags.address())? };
    assert_eq!(bytes.to_vec()?, [1, 1, 0]);
    Ok(())
}

#[test]
fn what_cannot_be_recorded_is_an_error_and_leaves_the_capture_intact() -> Result<()> {
    let device = Device::auto()?;
    let ones = Tensor::full(&device, shape![1, 2], 1)?;
    let mut sum = Tensor::zeros(&device, shape![1, 2])?;
    let empty: Graph = device.capture(|| Ok(()))?;
    // SAFETY: `ones` outlives it, and nothing writes that.
    let borrowed = unsafe { TensorRef::<i32, _>::from_raw(&device, shape![1, 2], ones.address())? };
    let graph = device.capture(|| {
        let refused = ErrorKind::Argument;
        assert_fails(ones.to_vec(), refused, &["capturing a graph", "cannot read a tensor"]);
        assert_fails(first(&ones), refused, &["cannot read a tensor"]);
        assert_fails(device.sync(), refused, &["cannot wait"]);
        assert_fails(sum.copy_from_slice(&[5, 5]), refused, &["cannot copy from the host"]);
        assert_fails(add_to(&borrowed, &mut sum), refused, &["`add_to`", "borrowed memory"]);
        assert_fails(empty.launch(), refused, &["inside a capture"]);
        assert_fails(device.capture(|| Ok(())), refused, &["inside a capture"]);
        add_to(&ones, &mut sum)
    })?;
    empty.launch().and_then(|()| graph.launch())?;

    // A capture that ends early leaves nothing behind.
    assert!(device.capture(|| sum.fill(7).and_then(|()| device.sync())).is_err());
    let panics = || device.capture(|| sum.fill(8).map(|()| panic!("the closure gives up")).map(drop::<()>));
    assert!(catch_unwind(AssertUnwindSafe(panics)).is_err());
    device.capture(|| add_to(&ones, &mut sum))?.launch()?;
    assert_eq!(sum.to_vec()?, [2; 2]);
    Ok(())
}

#[test]
fn other_threads_work_during_a_capture_and_read_whole_replays() -> Result<()> {
    let device = Device::auto()?;
    let ones = Tensor::full(&device, shape![1, 64], 1)?;
    let mut sum = Tensor::zeros(&device, shape![1, 64])?;
    let graph = device.capture(|| {
        add_to(&ones, &mut sum)?;
        let seen = std::thread::scope(|scope| scope.spawn(|| doubled(&ones)?.to_vec()).join().unwrap())?;
        assert_eq!(seen, [2; 64]);
        add_to(&ones, &mut sum)
    })?;
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| (0..10).try_for_each(|_| graph.launch()).unwrap());
        }
        for _ in 0..200 {
            let values = sum.to_vec().unwrap();
            assert!(values[0] % 2 == 0 && values == [values[0]; 64], "{values:?}");
        }
    });
    assert_eq!(sum.to_vec()?, [40; 64]);
    Ok(())
}

#[test]
fn a_replay_keeps_a_reported_fault_in_a_tensor_of_which_it_writes_a_part() -> Result<()> {
    croq! {
        __co__ void pick(s32 [M] table, s32 [N] ids, s32 [N]& y) { parallel i by N : block y.at(i) = table.at(ids.at(i)); }
    }
    let device = Device::auto()?;
    let table = Tensor::from_slice(&device, shape![2], &[10, 20])?;
    let mut cache = Tensor::zeros(&device, shape![2, 2])?;
    let mut out = Tensor::zeros(&device, shape![2])?;
    pick(&table, &Tensor::from_slice(&device, shape![2], &[0, 7])?, &mut cache.index_mut(0)?)?;
    let step = device.capture(|| {
        cache.index_mut(1)?.copy_from(&table)?;
        out.copy_from(&cache.index(0)?)
    })?;
    for _ in 0..3 {
        step.launch()?;
        assert_fails(out.to_vec(), ErrorKind::Fault, &["index 7"]);
    }
    assert_fails(cache.to_vec(), ErrorKind::Fault, &["index 7"]);
    cache.fill(1)?;
    step.launch()?;
    assert_eq!(out.to_vec()?, [1, 1]);
    Ok(())
}
