//! Output, and the rarer ways to spell what other tests cover.

use std::process::Command;

use croqtile::Result;
use croqtile::prelude::*;

use crate::support::{POISON, filled, integers};

croq! {
    __co__ void chatty(s32 [4] x) {
        print("rows: ", x.span(0), "; ");
        parallel t by 4 inthreads (t == 2) println("t is ", t, " of ", x.span, ", 100% \"", 0.5f, "\"");
    }

    #define WIDTH 3
    #undef WIDTH
    #ifndef WIDTH
    #define WIDTH 8
    #endif

    __co_device__ int negated(int n) { return -n; }

    __co__ void framed(s32 [3, 5] x, s32 [4, WIDTH] y, f8 small, bfp16 large) {
        [[launch_bounds(_, 2)]] [[maxnreg(64)]]
        parallel t by WIDTH : thread {
            shared s32 [4, WIDTH] tile{-1};
            dma.copy x.zfill => tile;
            foreach row in 4 y.at(row, t) = call negated(tile.at(row, t) + __to<s32>(small * large));
        }
    }
}

#[test]
fn a_kernel_prints_to_standard_output() -> Result<()> {
    const IS_CHILD: &str = "PRINTING_TEST_CHILD";
    if std::env::var_os(IS_CHILD).is_some() {
        let device = Device::auto()?;
        return chatty(&filled(&device, shape![4], 0)?).and_then(|()| device.sync());
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command
        .args(["--exact", std::thread::current().name().unwrap()])
        .env(IS_CHILD, "1")
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(text.contains("rows: 4; t is 2 of [4], 100% \"0.500000\"\n"), "{text}");
    Ok(())
}

#[test]
fn rare_spellings_mean_the_same() -> Result<()> {
    let device = Device::auto()?;
    let ((x, values), mut y) = (integers(&device, shape![3, 5], 1)?, filled(&device, shape![4, 8], POISON)?);
    // SAFETY: the device function touches no memory.
    unsafe { framed(&x, &mut y, F8E4M3::from_f32(1.5), bf16::from_f32(4.0))? };
    let inside = |row: usize, column: usize| -> i32 {
        if row < 3 && column < 5 { values[row * 5 + column] } else { 0 }
    };
    assert_eq!(y.to_vec()?, crate::support::matrix(4, 8, |row, column| -inside(row, column) - 6));
    Ok(())
}
