croqtile::croq! {
    __co__ void shapes(f32 [4, 8] x, f32 [8] row, f32 [4, 6] other, f32 [2, 2, 2, 2] deep, u8 [3] bytes) {
        parallel by 1 : block {
            t = x.load();
            ranks = t * row.load();
            extents = t + other.load();
            other.store(t);
            axis = t.sum(2);
            four = deep.load();
            flat = t.span_as(30);
            slice = t.view(2, 8).from(3, 0);
            turned = row.load().transp();
            words = __bitcast<u32>(bytes.load());
            nibble = __to<u4>(3);
            frag f32 [4, 1] column;
            column = t;
            reduce_sum(column, t, 0);
        }
    }

    __co__ void too_large(f32 [256, 256] x) {
        parallel by 1 : block x.store(x.load() + 1);
    }
}

fn main() {}
