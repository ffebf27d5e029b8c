croqtile::croq! {
    __co__ void first(f32 [8, 32] x) {
        parallel r by 2 : cluster, by 2 : block {
            shared f32 [8, 32] s[2];
            tma.copy.multicast x => s[r];
        }
    }

    __co__ void second(f32 [8, 32] x) {
        parallel r by 2 : cluster, by 2 : block {
            if (r == 0) f = tma.copy.multicast x => shared;
        }
    }

    __co__ void third(f32 [8, 32] x) {
        parallel r by 2 : cluster, by 2 : block {
            parallel w by 2 : group f = tma.copy.multicast x.chunkat(w, _) => shared;
        }
    }
}

fn main() {}
