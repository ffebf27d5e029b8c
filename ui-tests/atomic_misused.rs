croqtile::croq! {
    __co__ void first(f32 [8, 12] x, s32 [4] picks, int n) {
        parallel b by 2 : block {
            __atomic_min(x.at(0, 0), 1);
            local s32 [1] r;
            __atomic_add(r.at(0), 1);
            v = n > 0 && __atomic_add(picks.at(0), 1) > 0;
        }
    }

    __co__ void second(s32 [4] picks) {
        parallel b by 2 : block {
            v = __atomic_add(picks.at(0), 1);
            parallel t by 4 picks.at(t) = v;
        }
    }
}

fn main() {}
