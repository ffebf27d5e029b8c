croqtile::croq! {
    #[tuned(TILE = [1])]
    __co__ void first() {}

    #[tune(TILE = [64, 1.5])]
    __co__ void second() {}

    #[tune(TILE = [64, 128], key = [Rows])]
    __co__ void third(f32 [rows] x) {}

    #[tune(A = [1])]
    #[tune(B = [1])]
    __co__ void fourth() {}

    #[tune(A = [1, 2, 3, 4, 5, 6, 7], B = [1, 2, 3, 4, 5, 6, 7], C = [1, 2, 3, 4, 5, 6, 7])]
    __co__ void fifth() {}

    #[tune(TILE = [64, 128], key = [log2(N)])]
    __co__ void sixth(f32 [N] x) {}
}

fn main() {}
