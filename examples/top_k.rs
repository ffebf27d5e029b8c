//! Routes each token to its best K experts, as a mixture-of-experts layer does. Croqtile moves the
//! data and maps it to warps, and a C++ template does the selection with shuffles.

use croqtile::prelude::*;

croq! {
    // Each lane brings one expert's score, and every lane leaves with the best K of the warp.
    template <int K>
    __device__ void best_of_warp(f32 score, s32 expert, f32* scores, s32* experts) {
        for (int place = 0; place < K; ++place) {
            f32 best = score;
            s32 winner = expert;
            for (int bits = 16; bits > 0; bits /= 2) {
                const f32 other = __shfl_xor_sync(uint32_t(-1), best, bits);
                const s32 rival = __shfl_xor_sync(uint32_t(-1), winner, bits);
                if (other > best || (other == best && rival < winner)) best = other, winner = rival;
            }
            scores[place] = best;
            experts[place] = winner;
            if (winner == expert) score = -INFINITY;
        }
    }

    #define WARPS 4
    __co__ void route(f32 [TOKENS, EXPERTS] logits, f32 [TOKENS, K] weights, s32 [TOKENS, K] chosen) {
        assert(EXPERTS <= 32 && K <= EXPERTS, "a warp has one lane for each expert");
        parallel b by cdiv(TOKENS, WARPS) : block {
            rows = dma.copy logits.subspan(WARPS, 32).at(b, 0) => shared;
            parallel w by WARPS : group, lane by 32 : thread {
                // K sizes these, so the kernel is compiled for each K that it is called with.
                local f32 [K] scores;
                local s32 [K] experts;
                call best_of_warp<K>(lane < EXPERTS ? rows.at(w, lane) : -inf, lane, scores, experts);
                inthreads (lane == 0 && b # w < TOKENS)
                    foreach place in K {
                        weights.at(b # w, place) = scores.at(place);
                        chosen.at(b # w, place) = experts.at(place);
                    }
            }
        }
    }
}

fn main() -> croqtile::Result<()> {
    let device = Device::auto()?;
    let tokens = 101;
    let experts = 27;
    let logits = Tensor::<f32, _>::random(&device, shape![tokens, experts], -4.0..4.0, 1)?;
    for k in [2, 6] {
        let mut weights = Tensor::from_slice(&device, shape![tokens, k], &vec![f32::NAN; tokens * k])?;
        let mut chosen = Tensor::from_slice(&device, shape![tokens, k], &vec![-1; tokens * k])?;

        // SAFETY: `best_of_warp` writes K elements of arrays that have K, and whole warps call it.
        unsafe { route(&logits, &mut weights, &mut chosen)? };

        let best = |row: &[f32]| -> Vec<(f32, i32)> {
            let mut ranked: Vec<(f32, i32)> = row.iter().copied().zip(0..).collect();
            ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
            ranked[..k].to_vec()
        };
        let actual: Vec<(f32, i32)> = weights.to_vec()?.into_iter().zip(chosen.to_vec()?).collect();
        assert_eq!(actual, logits.to_vec()?.chunks(experts).flat_map(best).collect::<Vec<(f32, i32)>>());
        println!("the best {k} of {experts} experts match a sort on {device}");
    }
    Ok(())
}

#[test]
fn matches_its_reference() -> croqtile::Result<()> {
    main()
}
