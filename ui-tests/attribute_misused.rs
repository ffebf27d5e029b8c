croqtile::croq! {
    __co__ void kernel() {
        [[launch_bound(64)]] parallel by 64 {}
        [[launch_bounds(32)]] parallel by 64 {}
        [[maxnreg(64)]] v = 1;
    }
}

fn main() {}
