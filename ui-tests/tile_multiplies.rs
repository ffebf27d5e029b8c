croqtile::croq! {
    __co__ void operands(f16 [64, 32] a, bf16 [64, 32] b, f16 [64, 16] short, u8 [64, 16] packed, f16 [32] row, f32 [64] scales) {
        parallel by 1 : block {
            frag f32 [64, 64] sum;
            frag f32 [8, 8] small;
            mma.row.row sum, a, b;
            mma.row.row sum, a, short;
            mma.row.row small, a, a;
            mma.row.row sum, __bitcast<u4>(packed.load()), a;
            mma.row.row sum, row.load(), a;
            mma.row.row sum.chunkat(_, 0), a, a;
            mma.row.row.sp sum, short, a, packed;
            mma.row.row.scale sum, a, a, scales, 2;
        }
    }

    __co__ void integers(s8 [64, 32] a, f32 [64, 64] c) {
        parallel by 1 : block {
            halves = mma.fill 0.5f;
            mma.row.row halves, a, a;
            sum = mma.fill 0;
            mma.row.row sum, a, a;
            sum *= 0.5f;
        }
    }

    __co__ void shapeless(f32 [64, 64] c) {
        parallel by 1 : block {
            sum = mma.fill 0;
            c.store(sum);
        }
    }
}

fn main() {}
