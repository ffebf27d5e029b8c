croqtile::croq! {
    __co__ void first(int n) {
        parallel b by 2 : block {
            shared event e;
            parallel t by 64 {
                if (t == n) trigger e;
                wait e;
            }
        }
    }

    __co__ void second() {
        parallel b by 2 : block {
            shared event r[2];
            parallel w by 4 : group foreach k in 2 trigger r[(w / 2 + k) % 2];
        }
    }

    __co__ void third() {
        parallel b by 2 : block {
            shared event e;
            parallel t by 64 {
                if (t < 40) trigger e;
                if (t > 20) trigger e;
            }
        }
    }

    __co__ void fourth(f32 [8, 12] x) {
        parallel b by 2 : block {
            shared event e;
            shared f32 [8, 12] s;
            tma.copy.async<e> x => s;
            parallel t by 64 if (t > 31) {
                trigger e;
                wait e;
            }
        }
    }
}

fn main() {}
