//! Views and `dma.copy`.

use croqtile::Result;
use croqtile::prelude::*;

use crate::support::{POISON, filled, integers, kernels, matrix};

#[test]
fn ragged_tiles_load_zeros_and_clip_their_stores() -> Result<()> {
    croq! {
        __co__ void through_shared(s32 [M, N] x, s32 [M, N] same, s32 [P, Q] padded) {
            parallel {i, j} by [cdiv(M, 8), cdiv(N, 12)] : block {
                tile = dma.copy x.chunkat(i, j) => shared;
                dma.copy tile.data => same.subspan(8, 12).at(i, j);
                parallel {r, c} by tile.span : thread
                    padded.at(i # r, j # c) = tile.data.at(r, c);
            }
        }
    }
    let device = Device::auto()?;
    for (m, n) in [(8, 12), (19, 28), (1, 1), (17, 25)] {
        let (p, q) = (usize::next_multiple_of(m, 8), usize::next_multiple_of(n, 12));
        let (x, xs) = integers(&device, shape![m, n], 1)?;
        let (mut same, mut padded) =
            (filled(&device, shape![m, n], POISON)?, filled(&device, shape![p, q], POISON)?);
        through_shared(&x, &mut same, &mut padded)?;
        assert_eq!(same.to_vec()?, xs);
        assert_eq!(padded.to_vec()?, matrix(p, q, |r, c| if r < m && c < n { xs[r * n + c] } else { 0 }));
    }
    Ok(())
}

#[test]
fn static_chunks_by_cdiv_have_the_size_of_the_tile() -> Result<()> {
    croq! {
        __co__ void chunk_sizes(s32 [100] x, s32 [128] out) {
            int chunks = cdiv(100, 64);
            parallel b by chunks, t by 32 dma.copy x.chunkat(b) => out.subspan(64).at(b);
        }
    }
    let device = Device::auto()?;
    let ((x, xs), mut out) = (integers(&device, shape![100], 5)?, filled(&device, shape![128], POISON)?);
    chunk_sizes(&x, &mut out)?;
    assert_eq!(out.to_vec()?, [xs, vec![0; 28]].concat());
    Ok(())
}

#[test]
fn windows_steps_and_nested_tiles() -> Result<()> {
    croq! {
        __co__ void windows(s32 [M, N] x, s32 [6, 8] halo, s32 [2, 4] stepped, s32 [4, 4] nested, s32 [4, 8] small, int top) {
            parallel by 32 {
                dma.copy x.view(6, 8).from(top, -2) => halo;
                dma.copy x.subspan(2, 4).step(3, 1).at(2, 3) => stepped;
                inner = x.view(5, 6).from(1, 1);
                dma.copy inner.subspan(4, 4).at(1, 1) => nested;
                dma.copy.zfill x.subspan(3, 5) => small;
            }
        }
    }
    let device = Device::auto()?;
    let (x, xs) = integers(&device, shape![9, 11], 2)?;
    let at = |r: usize, c: usize| -> i32 { if r < 9 && c < 11 { xs[r * 11 + c] } else { 0 } };
    for top in [-3, 6] {
        let (mut halo, mut stepped) =
            (filled(&device, shape![6, 8], POISON)?, filled(&device, shape![2, 4], POISON)?);
        let (mut nested, mut small) =
            (filled(&device, shape![4, 4], POISON)?, filled(&device, shape![4, 8], POISON)?);
        windows(&x, &mut halo, &mut stepped, &mut nested, &mut small, top)?;
        assert_eq!(
            halo.to_vec()?,
            matrix(6, 8, |r, c| at(r.wrapping_add_signed(top as isize), c.wrapping_sub(2)))
        );
        assert_eq!(stepped.to_vec()?, matrix(2, 4, |r, c| at(6 + r, 3 + c)));
        assert_eq!(nested.to_vec()?, matrix(4, 4, |r, c| if r < 1 && c < 2 { at(5 + r, 5 + c) } else { 0 }));
        assert_eq!(small.to_vec()?, matrix(4, 8, |r, c| if r < 3 && c < 5 { at(r, c) } else { 0 }));
    }
    Ok(())
}

#[test]
fn each_instance_with_its_own_source_gets_its_own_buffer() -> Result<()> {
    croq! {
        __co__ void mirrored(s32 [8, 12] x, s32 [8, 12] by_thread, s32 [8, 12] by_warp, s32 [8, 12] by_local) {
            parallel by 1 : block {
                parallel {i, j} by [4, 3] : thread {
                    own = dma.copy x.chunkat(i, j) => shared;
                    mine = dma.copy x.chunkat(i, j) => local;
                    local s32 [2, 4] flipped;
                    foreach {r, c} in own.span {
                        by_thread.at(i # r, j # c) = own.data.at(r, 3 - c);
                        flipped.at(r, c) = mine.data.at(r, 3 - c);
                    }
                    dma.copy flipped => by_local.chunkat(i, j);
                }
                parallel w by 3 : group, {r, c} by [8, 4] : thread {
                    ours = dma.copy x.chunkat(_, w) => shared;
                    by_warp.at(r, w # c) = ours.at(r, 3 - c);
                }
            }
        }
    }
    let device = Device::auto()?;
    let (x, xs) = integers(&device, shape![8, 12], 3)?;
    let poisoned =
        || -> Result<Tensor<i32, (Const<8>, Const<12>)>> { filled(&device, shape![8, 12], POISON) };
    let (mut by_thread, mut by_warp, mut by_local) = (poisoned()?, poisoned()?, poisoned()?);
    mirrored(&x, &mut by_thread, &mut by_warp, &mut by_local)?;
    for out in [by_thread, by_warp, by_local] {
        assert_eq!(out.to_vec()?, matrix(8, 12, |r, c| xs[r * 12 + (c ^ 3)]));
    }
    Ok(())
}

#[test]
fn a_swizzle_never_changes_what_a_buffer_holds() -> Result<()> {
    croq! {
        __co__ void swizzled(u8 [M, N] x, u8 [M, N] copied, u8 [24, 256] read) {
            parallel by 1 : block {
                shared u8 [24, 256] wide, medium[2]{9}, narrow;
                dma.copy.swiz<128> x.subspan(24, 256) => wide;
                dma.copy.swiz<64> wide.view(23, 250).from(1, 3) => medium[1].view(23, 250).from(1, 3);
                dma.copy.swizzle<32> medium[1] => narrow;
                dma.copy narrow => copied.subspan(24, 256);
                parallel t by 96 foreach k in 64 read.at(t # k / 256, t # k % 256) = narrow.at(t # k / 256, t # k % 256);
            }
        }
    }
    let device = Device::auto()?;
    let x = Tensor::<u8, _>::random(&device, shape![21, 243], 10..200, 4)?;
    let (xs, mut copied, mut read) =
        (x.to_vec()?, filled(&device, shape![21, 243], 255)?, filled(&device, shape![24, 256], 255)?);
    swizzled(&x, &mut copied, &mut read)?;
    let expected = |r: usize, c: usize| -> u8 {
        if r < 1 || !(3..253).contains(&c) {
            9
        } else {
            xs.get(r * 243 + c).filter(|_| c < 243).copied().unwrap_or(0)
        }
    };
    assert_eq!(copied.to_vec()?, matrix(21, 243, expected));
    assert_eq!(read.to_vec()?, matrix(24, 256, expected));
    Ok(())
}

#[test]
fn zfill_clips_or_fills_a_destination_of_run_time_size() -> Result<()> {
    croq! {
        __co__ void fitted(s32 [5] x, s32 [8] y, int room) {
            parallel by 32 dma.copy.zfill x => y.subspan(room);
        }
    }
    let device = Device::auto()?;
    let (x, xs) = integers(&device, shape![5], 6)?;
    for room in [3, 7] {
        let mut y = filled(&device, shape![8], POISON)?;
        fitted(&x, &mut y, room as i32)?;
        assert_eq!(
            y.to_vec()?,
            matrix(1, 8, |_, i| if i < room { *xs.get(i).unwrap_or(&0) } else { POISON })
        );
    }
    Ok(())
}

#[test]
fn a_source_with_fewer_rows_needs_no_modifier() -> Result<()> {
    croq! {
        __co__ void short(s32 [M, 8] x, s32 [6, 8] loaded, s32 [6, 8] stored) {
            parallel by 1 : block, by 32 : thread {
                shared s32 [6, 8] fixed{-1}, open{-1};
                dma.copy x.subspan(2, 8) => fixed;
                dma.copy x => open;
                dma.copy open => loaded;
                dma.copy fixed.subspan(3, 8) => stored;
            }
        }
    }
    let device = Device::auto()?;
    let (x, values) = integers(&device, shape![5, 8], 1)?;
    let (mut loaded, mut stored) =
        (filled(&device, shape![6, 8], POISON)?, filled(&device, shape![6, 8], POISON)?);
    short(&x, &mut loaded, &mut stored)?;
    assert_eq!(loaded.to_vec()?, [&values[..], &[0; 8]].concat());
    assert_eq!(stored.to_vec()?, [&values[..16], &[0; 8], &[POISON; 24]].concat());
    Ok(())
}

croq! {
    __co__ void store_part(s32 [N, 4] y) {
        parallel b by cdiv(N, 3) : block {
            shared s32 [3, 4] staged;
            parallel {row, column} by [3, 4] : thread staged.at(row, column) = (b # row) # column;
            dma.copy staged => y.view(__min(3, N - 3 * b), _).from(3 * b, 0);
        }
    }
}

#[test]
fn a_store_to_a_smaller_view_of_run_time_size_takes_what_fits() -> Result<()> {
    let mut y = Tensor::full(&Device::auto()?, shape![8, 4], POISON)?;
    store_part(&mut y)?;
    assert_eq!(y.to_vec()?, (0..32).collect::<Vec<i32>>());
    Ok(())
}

#[test]
fn a_window_that_starts_whole_vectors_before_an_edge_is_copied_in_vectors() -> Result<()> {
    croq! {
        __co__ void shifted(s32 [5, N] x, s32 [5, 24]& loaded, s32 [5, N]& stored, int vectors) {
            parallel by 1 : block, t by 32 : thread {
                window = dma.copy x.view(5, 24).from(0, 4 * vectors) => shared;
                dma.copy window.data => loaded;
                dma.copy window.data => stored.view(5, N - 4).from(0, 4).view(5, 24).from(0, 4 * vectors - 4);
            }
        }
    }
    let cuda = kernels(shifted::cuda_source());
    assert!(cuda.contains("cp_async<4>") && cuda.contains("copy<4>"), "{cuda}");
    let device = Device::auto()?;
    for (n, vectors) in [(40, -2), (13, -1), (22, 0), (40, -7), (31, 3)] {
        let (x, xs) = integers(&device, shape![5, n], 1)?;
        let mut loaded = filled(&device, shape![5, 24], POISON)?;
        let mut stored = filled(&device, shape![5, n], POISON)?;
        shifted(&x, &mut loaded, &mut stored, vectors)?;
        let window = 4 * vectors..4 * vectors + 24;
        let element = |row: usize, i: usize| -> i32 {
            let column = usize::try_from(window.start + i as i32).ok().filter(|&column| column < n);
            column.map_or(0, |column| xs[row * n + column])
        };
        assert_eq!(loaded.to_vec()?, matrix(5, 24, element));
        let kept = |row: usize, column: usize| -> i32 {
            if column >= 4 && window.contains(&(column as i32)) { xs[row * n + column] } else { POISON }
        };
        assert_eq!(stored.to_vec()?, matrix(5, n, kept));
    }
    Ok(())
}
