croqtile::croq! {
    __co__ void own_operand(f16 [64, 64] a, f32 [64, 64]& c) {
        parallel by 1 : block {
            sum = mma.fill.f32 0;
            weights = __to<f16>(sum);
            mma.row.row sum, weights, a;
            c.store(sum);
        }
    }

    __co__ void each_others_operand(f16 [64, 64] a, f32 [64, 64]& c) {
        parallel by 1 : block {
            left = mma.fill.f32 0;
            right = mma.fill.f32 0;
            c.store(left);
            mma.row.row left, __to<f16>(right), a;
            mma.row.row right, __to<f16>(left), a;
        }
    }

    __co__ void in_a_warp(f16 [16, 16] a, f32 [16, 16]& c) {
        parallel by 1 : block parallel by 1 : group {
            sum = mma.fill.f32 0;
            mma.store sum, c;
            mma.row.row sum, a.subspan(sum.span(0), 16).at(0, 0), a;
        }
    }
}

fn main() {}
