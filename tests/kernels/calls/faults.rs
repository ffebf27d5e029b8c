//! A fault reaches whoever reads what its call wrote, and nobody else.

use croqtile::prelude::*;
use croqtile::{ErrorKind, Result, TensorMut};

use crate::random::{Random, seeds};
use crate::sources::compiled;
use crate::support::{POISON, assert_fails, filled, kernels};

type Vector = Tensor<i32, (usize,)>;

croq! {
    __co__ s32 [N] lookup(s32 [M] table, s32 [N] picks) {
        s32 [N] picked;
        parallel i by N : block picked.at(i) = table.at(picks.at(i));
        return picked;
    }

    __co__ void lookup_into(s32 [M] table, s32 [N] picks, s32 [N] picked, s32 [N] echo) {
        parallel i by N : block { picked.at(i) = table.at(picks.at(i)); echo.at(i) = picks.at(i); }
    }

    __co__ void add_to(s32 [N] x, s32 [N] sum) { parallel i by N : block sum.at(i) += x.at(i); }

    __co__ void require_positive(s32 [N] x) { parallel i by N : block assert(x.at(i) > 0, "not positive"); }

    // The host runs this loop, since it has a launch. A failed guard reads 0, which would keep it going.
    __co__ s32 chain_length(s32 [N] next) {
        s32 [2] walk;
        while (walk.at(0) >= 0) parallel by 1 { walk.at(0) = next.at(walk.at(0)); walk.at(1) += 1; }
        return walk.at(1);
    }

    // It has no guard. A step of 0 would keep it going for ever, but for the limit.
    __co__ void count_steps(s32 [N] steps, s32 [N] counts) {
        parallel i by N : block {
            s32 left = 60, count = 0;
            while (left > 0 && count < 1000) { left -= steps.at(i); count += 1; }
            counts.at(i) = count;
        }
    }

    __co__ void count_turns(s32 [M] table, s32 [1] pick, s32 [2] counts, int turns) {
        foreach turn in turns parallel by 1 { counts.at(0) += 1; counts.at(1) = table.at(pick.at(0)); }
    }
}

const TABLE: [i32; 3] = [10, 20, 30];

fn vector(device: &Device, values: &[i32]) -> Result<Vector> {
    Tensor::from_slice(device, (values.len(),), values)
}

fn looked_up(device: &Device, picks: &[i32]) -> Result<Vector> {
    lookup(&vector(device, &TABLE)?, &vector(device, picks)?)
}

#[track_caller]
fn assert_wild<T>(outcome: Result<T>, index: i32) {
    assert_fails(outcome, ErrorKind::Fault, &[&format!("index {index} is out of bounds")]);
}

fn on_another_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().expect("the thread does not panic"))
}

#[test]
fn an_innocent_thread_that_reads_first_gets_its_own_values() -> Result<()> {
    let device = Device::auto()?;
    let spoiled = looked_up(&device, &[0, 7])?;
    assert_eq!(on_another_thread(|| looked_up(&device, &[2, 1])?.to_vec())?, [30, 20]);
    assert_wild(spoiled.to_vec(), 7);
    assert_wild(on_another_thread(|| spoiled.to_vec()), 7);
    device.sync()
}

#[test]
fn a_wait_by_another_thread_takes_the_fault_from_neither_the_caller_nor_the_tensor() -> Result<()> {
    let device = Device::auto()?;
    let spoiled = looked_up(&device, &[7])?;
    assert_wild(on_another_thread(|| device.sync()), 7);
    on_another_thread(|| device.sync())?;
    assert_wild(device.sync(), 7);
    device.sync()?;
    assert_wild(on_another_thread(|| spoiled.to_vec()), 7);

    let spoiled = looked_up(&device, &[8])?;
    assert_wild(on_another_thread(|| device.sync().or_else(|_| spoiled.to_vec().map(drop))), 8);
    assert_wild(spoiled.to_vec(), 8);
    assert_fails(spoiled.into_vec(), ErrorKind::Fault, &["index 8", "`clear_fault`"]);
    device.sync()
}

#[test]
fn the_caller_can_read_what_is_left_once_its_own_wait_has_reported_the_fault() -> Result<()> {
    let device = Device::auto()?;
    let spoiled = looked_up(&device, &[1, 7])?;
    assert_wild(device.sync(), 7);
    assert_eq!(spoiled.to_vec()?[0], 20);
    Ok(())
}

#[test]
fn each_of_several_faulty_calls_keeps_its_own_fault() -> Result<()> {
    let device = Device::auto()?;
    let results = [5, 1, 6, 7].map(|pick| looked_up(&device, &[pick]));
    let [five, one, six, seven] = results;
    assert_wild(six?.to_vec(), 6);
    assert_eq!(one?.to_vec()?, [20]);
    drop((five, seven));
    let error = device.sync().expect_err("two faults have had no reader").to_string();
    assert!(error.contains("index 5") && error.contains("index 7") && !error.contains("index 6"), "{error}");
    device.sync()
}

#[test]
fn a_fault_spoils_every_output_and_what_is_computed_from_them_on_any_device() -> Result<()> {
    let (device, other) = (Device::auto()?, Device::auto()?);
    let picks = vector(&device, &[1, -4])?;
    let mut picked = vector(&device, &[POISON; 2])?;
    let mut echo = vector(&device, &[POISON; 2])?;
    lookup_into(&vector(&device, &TABLE)?, &picks, &mut picked, &mut echo)?;
    let mut sum = vector(&other, &[1, 1])?;
    let mut total = vector(&other, &[1, 1])?;
    add_to(&picked, &mut sum)?;
    add_to(&sum, &mut total)?;
    drop(sum);
    assert!(total.to_string().contains("index -4"), "printing shows it, and does not use it up");
    for tensor in [&total, &echo, &picked] {
        assert_wild(tensor.to_vec(), -4);
    }
    assert_eq!(picks.to_vec()?, [1, -4]);

    let mut later = vector(&device, &[0, 0])?;
    add_to(&picked, &mut later)?;
    assert_wild(later.to_host(), -4);
    Ok(())
}

#[test]
fn a_tensor_is_good_again_once_it_is_replaced_or_its_fault_is_dealt_with() -> Result<()> {
    let device = Device::auto()?;
    let ones = vector(&device, &[1, 1])?;
    let spoiled = || -> Result<Vector> { looked_up(&device, &[2, 9]) };

    let mut x = spoiled()?;
    x.fill(3)?;
    assert_eq!(x.to_vec()?, [3, 3]);
    assert_wild(device.sync(), 9);

    let mut x = spoiled()?;
    x.copy_from_slice(&[4, 5])?;
    assert_eq!(x.to_vec()?, [4, 5]);

    let mut x = spoiled()?;
    x.clear_fault()?;
    assert_eq!(x.to_vec()?[0], 30);

    // A write by a thread that knows nothing of the fault does not make it good.
    let mut x = spoiled()?;
    assert_wild(on_another_thread(|| device.sync()), 9);
    add_to(&ones, &mut x)?;
    assert_wild(on_another_thread(|| x.to_vec()), 9);
    add_to(&ones, &mut x)?;
    assert_eq!(x.to_vec()?[0], 32);
    Ok(())
}

#[test]
fn a_call_that_writes_nothing_reports_to_the_next_read_of_its_own_thread() -> Result<()> {
    let device = Device::auto()?;
    let x = vector(&device, &[1, 0])?;
    require_positive(&x)?;
    assert_eq!(on_another_thread(|| x.to_vec())?, [1, 0]);
    assert_fails(x.to_vec(), ErrorKind::Fault, &["not positive"]);
    assert_eq!(x.to_vec()?, [1, 0]);
    device.sync()
}

#[test]
fn a_call_that_writes_a_borrowed_slice_returns_its_own_fault_and_those_of_its_inputs() -> Result<()> {
    let device = Device::cpu();
    let (table, picks) = (vector(&device, &TABLE)?, vector(&device, &[0, 3])?);
    let mut echo = vector(&device, &[0, 0])?;
    let mut values = [POISON; 4];
    let mut inner = TensorMut::from_host(&device, (2,), &mut values[1..3])?;
    assert_wild(lookup_into(&table, &picks, &mut inner, &mut echo), 3);
    assert_wild(add_to(&looked_up(&device, &[8, 0])?, &mut inner), 8);
    add_to(&picks, &mut inner)?;
    drop(inner);
    assert_eq!([values[0], values[3]], [POISON; 2]);
    device.sync()
}

#[test]
fn the_hosts_loops_end_after_a_fault() -> Result<()> {
    let device = Device::auto()?;
    assert_eq!(chain_length(&vector(&device, &[2, -1, 1])?)?, 3);
    assert_wild(chain_length(&vector(&device, &[1, 99])?), 99);
    // What a fault has left is a chain that never ends.
    let endless = lookup(&vector(&device, &[-1])?, &vector(&device, &[5])?)?;
    assert_wild(chain_length(&endless), 5);

    let mut counts = filled(&device, shape![2], 0)?;
    count_turns(&vector(&device, &TABLE)?, &filled(&device, shape![1], 3)?, &mut counts, 20_000)?;
    assert_wild(counts.to_vec(), 3);
    counts.clear_fault()?;
    assert!(counts.to_vec()?[0] <= 4096);
    device.sync()
}

/// Each thread makes random calls on one device, and knows which of its tensors are spoiled.
#[test]
fn threads_that_share_a_device_each_see_exactly_their_own_faults() -> Result<()> {
    let device = Device::auto()?;
    let work = |seed: u64| -> Result<()> {
        let mut random = Random(seed);
        let mut made: Vec<(Vector, Option<i32>)> = Vec::new();
        for _ in 0..60 {
            let pick = random.within(0, 3) as i32;
            let mut tensor = looked_up(&device, &[pick])?;
            let mut value = TABLE.get(pick as usize).copied();
            if let Some((earlier, added)) = made.get(random.within(0, 30) as usize) {
                add_to(earlier, &mut tensor)?;
                value = value.zip(*added).map(|(value, added)| value + added);
            }
            made.push((tensor, value));
            let (tensor, value) = &made[random.within(0, made.len() as i64 - 1) as usize];
            match (random.within(0, 3), value) {
                (0, Some(value)) => assert_eq!(tensor.to_vec()?, [*value]),
                (0, None) => assert_wild(tensor.to_vec(), 3),
                (1, _) => _ = on_another_thread(|| device.sync()),
                _ => {}
            }
        }
        for (tensor, value) in made {
            assert_eq!(tensor.to_vec().ok(), value.map(|value| vec![value]));
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = seeds(4).map(|seed| scope.spawn(move || work(seed))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("the thread does not panic"))
    })
}

#[test]
fn a_loop_that_data_ends_does_not_start_on_spoiled_data() -> Result<()> {
    let device = Device::auto()?;
    let counted = |steps: &Vector| -> Result<Vector> {
        let mut counts = vector(&device, &[POISON; 2])?;
        count_steps(steps, &mut counts)?;
        Ok(counts)
    };
    let mut spoiled = looked_up(&device, &[0, 7])?;
    let good = looked_up(&device, &[0, 2])?;
    let [mut skipped, counts] = [counted(&spoiled)?, counted(&good)?];
    assert_eq!(counts.to_vec()?, [6, 2]);
    let causes = ["index 7 is out of bounds", "`count_steps`: it has not run"];
    assert_fails(skipped.to_vec(), ErrorKind::Fault, &causes);
    skipped.clear_fault()?;
    assert_eq!(skipped.to_vec()?, [POISON; 2]);

    // By now the host knows of the fault.
    assert_fails(counted(&spoiled)?.to_vec(), ErrorKind::Fault, &causes);
    spoiled.clear_fault()?;
    assert_eq!(counted(&spoiled)?.to_vec()?, [6, 1000]);
    Ok(())
}

#[test]
fn only_a_loop_that_data_ends_looks_for_spoiled_data() {
    let looks = |body: &str| -> bool {
        let text = format!(
            "__co__ void k(s32 [N] x, s32 [N]& y) {{ parallel b by N : block {{ s32 i = b; {body} }} }}"
        );
        kernels(compiled(&text).cuda_source()).contains("is_skipped")
    };
    assert!(looks("while (x.at(i) > 0) i += 1; y.at(b) = i;"));
    assert!(looks(
        "mutable bool goes_on = true; while (goes_on) { if (x.at(i) > 0) goes_on = false; i += 1; } y.at(b) = i;"
    ));
    assert!(looks("while (true) { if (x.at(i) > 0) yield; i += 1; }"));
    assert!(!looks("s32 sum = 0; while (i < N) { sum += x.at(i); i += 4; } y.at(b) = sum;"));
    assert!(!looks("foreach k in x.at(b) i += k; y.at(b) = i;"));
}
