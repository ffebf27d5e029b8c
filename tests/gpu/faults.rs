//! Whom a fault reaches, where calls are still running, on other streams, or in a graph.

use croqtile::prelude::*;
use croqtile::{ErrorKind, TensorMut};

use crate::graphs::captured;
use crate::{Result, Test, add_to, callers_stream, gather, on_another_thread, tests};

pub const TESTS: &[Test] = tests![
    a_fault_follows_the_data_to_another_stream_and_thread,
    a_fault_is_kept_through_many_calls_that_nobody_waits_for,
    a_fault_is_reported_before_cudarc_can_read_what_it_spoils,
    a_fault_in_a_replay_stays_on_what_was_computed_from_that_replay,
    a_loop_does_not_start_on_what_another_stream_or_a_replay_has_spoiled,
];

croq! {
    // A step of 0 would keep it going for ever, but for the limit.
    __co__ s32 [1] count_steps(s32 [1] step) {
        s32 [1] steps;
        parallel by 1 {
            s32 left = 60, count = 0;
            while (left > 0 && count < 1000) { left -= step.at(0); count += 1; }
            steps.at(0) = count;
        }
        return steps;
    }
}

#[track_caller]
fn assert_wild<T>(outcome: croqtile::Result<T>, index: i32) {
    let Err(error) = outcome else { panic!("index {index} is not reported") };
    let cause = format!("index {index} is out of bounds");
    assert!(error.kind() == ErrorKind::Fault && error.to_string().contains(&cause), "{error}");
}

fn picked(device: &Device, pick: i32) -> croqtile::Result<Tensor<i32, (Const<1>,)>> {
    let table = Tensor::from_slice(device, shape![3], &[10, 20, 30])?;
    gather(&table, &Tensor::full(device, shape![1], pick)?)
}

fn a_fault_follows_the_data_to_another_stream_and_thread() -> Result {
    let one = Device::from_stream(&callers_stream()?)?;
    let other = Device::from_stream(&callers_stream()?)?;
    let mut spoiled = Tensor::zeros(&other, shape![1])?;
    let mut good = Tensor::zeros(&other, shape![1])?;
    add_to(&picked(&one, 7)?, &mut spoiled)?;
    add_to(&picked(&one, 2)?, &mut good)?;
    assert_eq!(on_another_thread(|| Ok(good.to_vec()?))?, [30]);
    assert_wild(on_another_thread(|| Ok(spoiled.to_vec()))?, 7);
    assert_wild(spoiled.to_vec(), 7);
    one.sync()?;
    Ok(other.sync()?)
}

/// These are enough calls to fill several batches of records.
fn a_fault_is_kept_through_many_calls_that_nobody_waits_for() -> Result {
    let device = Device::from_stream(&callers_stream()?)?;
    let table = Tensor::from_slice(&device, shape![3], &[10, 20, 30])?;
    let picks = Tensor::full(&device, shape![1], 1)?;
    let mut sum = Tensor::zeros(&device, shape![1])?;
    let kept = picked(&device, 5)?;
    drop(picked(&device, 6)?);
    for _ in 0..5000 {
        add_to(&gather(&table, &picks)?, &mut sum)?;
    }
    assert_eq!(sum.to_vec()?, [20 * 5000]);
    assert_wild(kept.to_vec(), 5);
    assert_wild(device.sync(), 6);
    Ok(device.sync()?)
}

fn a_fault_is_reported_before_cudarc_can_read_what_it_spoils() -> Result {
    let stream = callers_stream()?;
    let device = Device::from_stream(&stream)?;
    let mut slice = stream.clone_htod(&[0])?;
    add_to(&picked(&device, 1)?, &mut TensorMut::from_cuda(&device, shape![1], &mut slice)?)?;
    assert_eq!(stream.clone_dtoh(&slice)?, [20]);
    assert_wild(add_to(&picked(&device, 4)?, &mut TensorMut::from_cuda(&device, shape![1], &mut slice)?), 4);
    assert_wild(picked(&device, 5)?.as_cuda(), 5);
    assert_wild(picked(&device, 6)?.into_cuda_slice(), 6);
    assert_eq!(stream.clone_dtoh(&picked(&device, 0)?.into_cuda_slice()?)?, [10]);
    Ok(device.sync()?)
}

fn a_fault_in_a_replay_stays_on_what_was_computed_from_that_replay() -> Result {
    let device = Device::from_stream(&callers_stream()?)?;
    let table = Tensor::from_slice(&device, shape![3], &[10, 20, 30])?;
    let mut picks = Tensor::full(&device, shape![1], 9)?;
    let (graph, output) = captured(&device, || gather(&table, &picks))?;
    let replayed = |picks: &mut Tensor<i32, (Const<1>,)>, pick: i32| -> Result<Tensor<i32, (Const<1>,)>> {
        picks.fill(pick)?;
        graph.launch()?;
        let mut copy = Tensor::zeros(&device, shape![1])?;
        add_to(&output, &mut copy)?;
        Ok(copy)
    };
    let spoiled = replayed(&mut picks, 9)?;
    assert_wild(output.to_vec(), 9);
    assert_eq!(table.to_vec()?, [10, 20, 30]);
    assert_eq!(replayed(&mut picks, 1)?.to_vec()?, [20]);
    assert_eq!(output.to_vec()?, [20]);
    assert_wild(spoiled.to_vec(), 9);
    Ok(device.sync()?)
}

fn a_loop_does_not_start_on_what_another_stream_or_a_replay_has_spoiled() -> Result {
    let assert_skipped = |counted: &Tensor<i32, (Const<1>,)>| {
        let outcome = counted.to_vec();
        assert!(
            outcome.as_ref().is_err_and(|error| error.to_string().contains("it has not run")),
            "{outcome:?}"
        );
        assert_wild(outcome, 9);
    };
    let device = Device::from_stream(&callers_stream()?)?;
    let passed_on = |pick: i32| -> Result<Tensor<i32, (Const<1>,)>> {
        let mut step = Tensor::zeros(&device, shape![1])?;
        add_to(&picked(&Device::cuda(0)?, pick)?, &mut step)?;
        Ok(step)
    };
    assert_eq!(count_steps(&passed_on(1)?)?.to_vec()?, [3]);
    assert_skipped(&count_steps(&passed_on(9)?)?);

    let table = Tensor::from_slice(&device, shape![3], &[10, 20, 30])?;
    let mut picks = Tensor::full(&device, shape![1], 9)?;
    let (graph, counted) = captured(&device, || count_steps(&gather(&table, &picks)?))?;
    graph.launch()?;
    assert_skipped(&counted);
    picks.fill(1)?;
    graph.launch()?;
    assert_eq!(counted.to_vec()?, [3]);
    Ok(device.sync()?)
}
