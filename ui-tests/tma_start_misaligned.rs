croqtile::croq! {
    __co__ void first(f32 [8, 12] x) {
        parallel b by 2 : block {
            f = tma.copy x.view(4, 4).from(0, 2) => shared;
        }
    }

    __co__ void second(f32 [8, 12] x) {
        parallel b by 2 : block {
            shared f32 [8, 12] s;
            tma.copy x.subspan(1, 12) => s.subspan(1, 12).at(1, 0);
        }
    }
}

fn main() {}
