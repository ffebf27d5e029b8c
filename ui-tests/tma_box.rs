croqtile::croq! {
    __co__ void first(f32 [8, 12] x) {
        parallel b by 2 : block {
            f = tma.copy x.subspan(4, 3) => shared;
        }
    }

    __co__ void second(f32 [8, 12] x) {
        parallel b by 2 : block {
            shared f32 [8, 12] s;
            tma.copy x.view(b + 1, 12) => s.view(b + 1, 12);
        }
    }

    __co__ void third(f32 [8, 12] x) {
        parallel b by 2 : block {
            f = tma.copy x.view(4, 4 : 12, 2) => shared;
        }
    }
}

fn main() {}
