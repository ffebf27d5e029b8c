croqtile::croq! {
    __co__ void first(f32 [8, 12] x, int n) {
        parallel b by 2 : block {
            shared f32 [8, 12] s;
            tma.copy x => s.subspan(8, 12).at(n, 0);
        }
    }

    __co__ void second(f32 [8, 12] x) {
        parallel b by 2 : block {
            f = tma.copy x.chunkat(b, _).subspan(8, 12) => shared;
        }
    }
}

fn main() {}
