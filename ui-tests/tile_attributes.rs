croqtile::croq! {
    __co__ void odd_threads(f32 [64] x) {
        [[threads(100)]] parallel by 1 : block x.store(0);
    }

    __co__ void tight_bounds(f32 [64] x) {
        [[launch_bounds(16)]] parallel by 1 : block x.store(0);
    }

    __co__ void nothing_to_stage(f32 [64] x) {
        parallel by 1 : block [[stages(3)]] foreach i in 4 x.store(x.load() + i);
    }

    __co__ void many_stages(f32 [64] x) {
        parallel by 1 : block [[stages(33)]] foreach i in 4 x.store(0);
    }

    __co__ void not_a_loop(f32 [64] x) {
        parallel by 1 : block [[stages(2)]] x.store(0);
    }
}

fn main() {}
