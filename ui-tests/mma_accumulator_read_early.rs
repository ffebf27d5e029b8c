croqtile::croq! {
    __co__ void early(f16 [16, 16] x) {
        parallel by 1 : group {
            frag f32 [16, 16] total;
            c = mma.fill.f32 0;
            total += c;
            mma.row.row c, x, x;
        }
    }
}

fn main() {}
