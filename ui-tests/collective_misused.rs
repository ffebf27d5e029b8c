croqtile::croq! {
    __co__ void spelling(f32 [32] x) {
        parallel t by 32 : thread {
            a = __shfl_xor_sync(-1, x.at(t), 16);
            b = reduce_sum(x.at(t));
            c = reduce_max<thread>(x.at(t));
            d = __shuffle(t, x.at(t));
            scan_sum<group>(t);
        }
    }

    __co__ void no_threads(f32 [N] x) {
        parallel b by N : block x.at(b) = reduce_sum<block>(x.at(b));
    }

    __co__ void under_a_condition(f32 [N] x) {
        parallel t by 32 : thread if (t < N) x.at(t) = reduce_sum<group>(x.at(t));
    }

    __co__ void in_one_warp(f32 [64] x) {
        parallel t by 64 : thread if (t < 32) x.at(t) = reduce_max<block>(x.at(t));
    }

    __co__ void after_a_yield(u32 [32] x) {
        parallel t by 32 : thread {
            if (x.at(t) == 0) yield;
            x.at(t) = __ballot(x.at(t) > 5);
        }
    }
}

fn main() {}
