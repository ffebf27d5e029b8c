croqtile::croq! {
    __co__ void first(f32 [8, 12] x) {
        parallel b by 2 : block {
            rows = 8;
            x.at(row - 1, 0) = 1;
        }
    }

    __co__ void second(f32 [8, 12] x) {
        parallel b by 2 : block {
            foreach i in 4 {
                last = i;
            }
            x.at(last, 0) = 1;
        }
    }

    __co__ void third(f32 [8, 12] x) {
        parallel b by 2 : block {
            x.at(threadIdx.x, 0) = 1;
        }
    }
}

fn main() {}
