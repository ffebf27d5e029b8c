//! A row that an index from data picks must exist.

use croqtile::__private::Argument;
use croqtile::prelude::*;
use croqtile::{ErrorKind, Result};

use crate::sources::compiled;
use crate::support::{POISON, assert_fails, device_for, filled, integers, kernels, matrix};

const ROWS: usize = 5;
const WILD: [i32; 4] = [ROWS as i32, 5000, -1, i32::MIN];

/// Runs one of `bodies`, which move a row between `table` and `line`.
struct Cases {
    device: Device,
    function: &'static croqtile::__private::Function,
}

impl Cases {
    fn new(device: Device, bodies: &[&str]) -> Cases {
        let arm = |(number, body): (usize, &&str)| -> String {
            let body = body.replace("ROW", "table.subspan(1, 32).at(ids.at(0), 0)");
            format!("if (which == {number}) {{ {body} }}\n")
        };
        let arms: String = bodies.iter().enumerate().map(arm).collect();
        let function = compiled(&format!(
            "__co__ void rows(s32 [2] ids, s32 [V, 32]& table, s32 [1, 32]& line, int which) {{
                parallel by 1 : block, by 32 : thread {{ {arms} }} }}"
        ));
        Cases { device, function }
    }

    /// The table and the line afterwards. Element `i` of the table starts as `i + 1`.
    fn run(&self, which: usize, id: i32) -> Result<[Vec<i32>; 2]> {
        let ids = Tensor::from_slice(&self.device, shape![2], &[id, 1])?;
        let values: Vec<i32> = (1..=32 * ROWS as i32).collect();
        let mut table = Tensor::from_slice(&self.device, shape![ROWS, 32], &values)?;
        let mut line = filled(&self.device, shape![1, 32], POISON)?;
        self.function.call(&[
            Argument::tensor(&ids),
            Argument::tensor_mut(&mut table),
            Argument::tensor_mut(&mut line),
            Argument::scalar(which as i32),
        ])?;
        Ok([table.to_vec()?, line.to_vec()?])
    }

    fn assert_wild_rows_fault(&self, which: usize) {
        for id in WILD {
            assert_fails(
                self.run(which, id),
                ErrorKind::Fault,
                &[&format!("index {id} is out of bounds for extent {ROWS}")],
            );
        }
    }
}

fn row(id: i32) -> Vec<i32> {
    (1..=32).map(|column| 32 * id + column).collect()
}

fn check_reads_and_writes(device: Device, reads: &[&str], writes: &[&str]) -> Result<()> {
    let cases = Cases::new(device, &[reads, writes].concat());
    for (which, body) in reads.iter().enumerate() {
        assert_eq!(cases.run(which, 4)?[1], row(4), "{body}");
    }
    for (which, body) in (reads.len()..).zip(writes) {
        let expected = [row(0), row(1), row(2), vec![POISON; 32], row(4)].concat();
        assert_eq!(cases.run(which, 3)?[0], expected, "{body}");
    }
    (0..reads.len() + writes.len()).for_each(|which| cases.assert_wild_rows_fault(which));
    Ok(())
}

#[test]
fn a_copy_of_a_wild_row_is_a_fault() -> Result<()> {
    let reads = [
        "dma.copy ROW => line;",
        "dma.copy table.view(1, _).from(ids.at(0), 0) => line;",
        "dma.copy table.chunk(V, 1).at(ids.at(0), 0) => line;",
        "dma.copy table.subspan(1, 32).step(1, 0).at(ids.at(0), 7) => line;",
        "id = ids.at(0); v = table.subspan(1, 32).at(id, 0); dma.copy v.sqz() => line;",
        "foreach i in 4 dma.copy ROW.chunkat(_, i) => line.chunkat(_, i);",
        "dma.copy ROW.view(3, 32).from(-1, 0).subspan(1, 32).at(1, 0) => line;",
        "f = dma.copy ROW => local; dma.copy f => line;",
        "f = dma.copy.async ROW => shared; wait f; dma.copy f => line;",
        "f = dma.transp<1, 0> ROW => shared; dma.transp<1, 0> f.data => line;",
        "f = dma.pad<{1, 0}, {0, 0}, {0, 0}, 9> ROW => shared; dma.copy f.data.view(1, 32).from(1, 0) => line;",
        "dma.copy select(ids.at(1), table.subspan(1, 32).at(ids.at(1) + 99, 0), ROW) => line;",
        "s32 id = 0; foreach i in 2 { dma.copy table.subspan(1, 32).at(id, 0) => line; id = ids.at(0); }",
        "dma.copy table.view(2, 32).from(ids.at(0), 0).subspan(1, 32).at(0, 0) => line;",
        "window = table.view(4, 32).from(ids.at(0), 0); foreach i in 4 if (i == 0) dma.copy window.chunkat(i, _) => line;",
    ];
    let writes = [
        "dma.copy line => table.view(2, 32).from(ids.at(0), 0).subspan(1, 32);",
        "dma.copy line => ROW;",
        "dma.copy.zfill line => ROW;",
        "f = dma.copy line => local; dma.copy f => ROW;",
    ];
    check_reads_and_writes(Device::auto()?, &reads, &writes)
}

#[test]
fn a_row_that_data_makes_a_loop_count_to_must_exist() -> Result<()> {
    let bodies = [
        "foreach i in ids.at(0) dma.copy table.subspan(1, 32).at(i, 0) => line;",
        "foreach i in ids.at(0) foreach j in i + 1 dma.copy table.subspan(1, 32).at(j, 0) => line;",
        "foreach i in ids.at(0) dma.copy table.view(2, 32).from(i, 0).subspan(1, 32) => line;",
        "s32 next = 0; foreach i in ids.at(0) { dma.copy table.subspan(1, 32).at(next, 0) => line; next += 1; }",
        "s32 next = 0; while (next < ids.at(0)) { dma.copy table.subspan(1, 32).at(next, 0) => line; next += 1; }",
        "s32 last = 0; foreach i in 99 { if (i + 1 == ids.at(0)) break; last += 1; }
        dma.copy table.subspan(1, 32).at(last, 0) => line;",
    ];
    let cases = Cases::new(Device::auto()?, &bodies);
    for (which, body) in bodies.iter().enumerate() {
        assert_eq!(cases.run(which, 5)?[1], row(4), "{body}");
        assert_fails(cases.run(which, 6), ErrorKind::Fault, &["index 5 is out of bounds for extent 5"]);
    }
    let in_tiles =
        ["foreach k in ids.at(0) foreach i in 4 dma.copy table.subspan(1, 32).at(k # i, 0) => line;"];
    let cases = Cases::new(Device::auto()?, &in_tiles);
    assert_eq!(cases.run(0, 2)?[1], [0; 32]);
    assert_fails(cases.run(0, 3), ErrorKind::Fault, &["index 8 is out of bounds for extent 5"]);
    Ok(())
}

#[test]
fn a_tma_copy_of_a_wild_row_is_a_fault() -> Result<()> {
    croq! {
        __co__ void padded(s32 [1] id, s32 [V, 32] table, s32 [1, 32] line) {
            parallel by 1 : block {
                f = tma.copy.zfill table.subspan(1, 32).at(id.at(0), 0) => shared;
                tma.copy f => line;
            }
        }
    }
    let device = device_for(padded::runs_on)?;
    let mut line = filled(&device, shape![1, 32], POISON)?;
    padded(&filled(&device, shape![1], 9)?, &filled(&device, shape![ROWS, 32], 1)?, &mut line)?;
    assert_eq!(line.to_vec()?, [0; 32]);
    let reads = ["f = tma.copy ROW => shared; dma.copy f => line;"];
    check_reads_and_writes(device, &reads, &["f = dma.copy line => shared; tma.copy f => ROW;"])
}

#[test]
fn zeros_are_read_where_they_are_asked_for_or_no_row_is_picked_by_data() -> Result<()> {
    let bodies = [
        "dma.copy.zfill ROW => line;",
        "v = ROW; dma.copy v.zfill => line;",
        "id = ids.at(0); v = table.subspan(1, 32).at(id, 0); if (id < V) dma.copy v => line; else dma.copy.zfill v => line;",
        "f = dma.copy table.view(2, 32).from(ids.at(0), 0) => shared; dma.copy f.data.view(1, 32) => line;",
        "dma.copy table.subspan(1, 32).at(V + which, 0) => line;",
        "s32 next = 0; foreach i in V + 1 { dma.copy table.subspan(1, 32).at(next, 0) => line; next += 1; }",
        "dma.copy table.subspan(1, 32).at(ids.at(1), 1) => line;",
        "dma.copy table.subspan(1, 32).at(ids.at(1), 0).view(1, 32).from(1, 0) => line;",
        "dma.copy.zfill table.view(2, 32).from(ids.at(0), 0).subspan(1, 32) => line;",
        // The last rows of a window that starts inside the table, read together.
        "f = dma.copy table.view(8, 32).from(ids.at(1), 0) => shared; dma.copy f.data.view(1, 32).from(7, 0) => line;",
        // The rows past the end of a sequence, which are past the end of the table too.
        "foreach i in 8 dma.copy table.view(ids.at(1), 32).from(ids.at(1), 0).subspan(1, 32).at(i, 0) => line;",
        // The ragged edge of a tile of eight rows.
        "foreach k in ids.at(1) foreach i in 8 dma.copy table.subspan(1, 32).at(k # i, 0) => line;",
        "if (ids.at(1) > 0) { s32 next = 0; foreach i in V + 1 { dma.copy table.subspan(1, 32).at(next, 0) => line; next += 1; } }",
    ];
    let cases = Cases::new(Device::auto()?, &bodies);
    for (which, body) in bodies.iter().enumerate() {
        assert_eq!(cases.run(which, 5000)?[1], [0; 32], "{body}");
    }
    Ok(())
}

#[test]
fn an_mma_on_a_wild_matrix_is_a_fault() -> Result<()> {
    croq! {
        __co__ void experts(s32 [5] ids, f32 [E, 16, 8] x, f32 [E, 16] scales, f32 [E, 16, 16] y) {
            parallel by 1 : group {
                c = mma.load y.subspan(1, _, _).at(ids.at(0), 0, 0);
                a = mma.load x.subspan(1, _, _).at(ids.at(1), 0, 0);
                mma.row.row.scale c, a, x.subspan(1, _, _).at(ids.at(2), 0, 0), scales.subspan(1, _).at(ids.at(3), 0), 1.0f;
                mma.store c, y.subspan(1, _, _).at(ids.at(4), 0, 0);
            }
        }
    }
    let device = device_for(experts::runs_on)?;
    let by_plane = |size: usize| -> Vec<f32> { matrix(3, size, |plane, _| plane as f32 + 1.0) };
    let x = Tensor::from_slice(&device, shape![3, 16, 8], &by_plane(128))?;
    let scales = Tensor::from_slice(&device, shape![3, 16], &by_plane(16))?;
    let run = |ids: [i32; 5]| -> Result<Vec<f32>> {
        let mut y = Tensor::from_slice(&device, shape![3, 16, 16], &by_plane(256))?;
        experts(&Tensor::from_slice(&device, shape![5], &ids)?, &x, &scales, &mut y)?;
        y.to_vec()
    };
    let good = [2, 1, 2, 1, 0];
    assert_eq!(run(good)?, [[3.0 + 8.0 * 2.0 * 3.0 * 2.0; 256], [2.0; 256], [3.0; 256]].concat());
    for wild in 0..5 {
        let mut ids = good;
        ids[wild] = 3;
        assert_fails(
            run(ids),
            ErrorKind::Fault,
            &["index 3 is out of bounds for extent 3", &format!("ids.at({wild})")],
        );
    }
    Ok(())
}

#[test]
fn a_row_that_is_proved_to_exist_has_no_guard() -> Result<()> {
    croq! {
        __co__ void embed(u8 [T] ids, s32 [256, 32] table, s32 [T, 32] out) {
            parallel token by T : block
                dma.copy table.subspan(1, 32).at(ids.at(token), 0) => out.subspan(1, 32).at(token, 0);
        }
    }
    assert!(!kernels(embed::cuda_source()).contains("faults"), "{}", kernels(embed::cuda_source()));
    let device = Device::auto()?;
    let (table, values) = integers(&device, shape![256, 32], 1)?;
    let ids = [255, 0, 17];
    let mut out = filled(&device, shape![3, 32], POISON)?;
    embed(&Tensor::from_slice(&device, shape![3], &ids)?, &table, &mut out)?;
    assert_eq!(out.to_vec()?, matrix(3, 32, |token, column| values[ids[token] as usize * 32 + column]));
    Ok(())
}
