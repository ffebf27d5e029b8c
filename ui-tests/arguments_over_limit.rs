croqtile::croq! {
    #define ONE(rows) tma.copy x.subspan(rows, 4) => s.subspan(rows, 4);
    #define FOUR(n) ONE(4 * n + 1) ONE(4 * n + 2) ONE(4 * n + 3) ONE(4 * n + 4)
    #define SIXTEEN(n) FOUR((4 * n)) FOUR((4 * n + 1)) FOUR((4 * n + 2)) FOUR((4 * n + 3))
    #define MANY(n) SIXTEEN((4 * n)) SIXTEEN((4 * n + 1)) SIXTEEN((4 * n + 2)) SIXTEEN((4 * n + 3))
    __co__ void kernel(f32 [256, 4] x) {
        parallel by 1 : block {
            shared f32 [256, 4] s;
            MANY(0) MANY(1) MANY(2) MANY(3)
        }
    }
}

fn main() {}
