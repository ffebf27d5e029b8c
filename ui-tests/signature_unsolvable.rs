croqtile::croq! {
    __co__ void halved(f32 [N / 2] x) {}

    __co__ void joined(f32 [A + B] x) {}

    __co__ f32 [4] one_declared(f32 [4] x) { return x, x; }

    #[instantiate(T = [f32], T = [f16])]
    __co__ void repeated(T [4] x) {}

    #[instantiate(A = [s8, u8, s16, u16, s32], B = [f16, bf16, f32, f64], C = [s8, u8, s16, u16])]
    __co__ void many(A [4] a, B [4] b, C [4] c) {}
}

fn main() {}
