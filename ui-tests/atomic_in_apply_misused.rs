croqtile::croq! {
    __co__ void kernel(s32 [16] y) {
        parallel by 1 : group {
            frag s32 [16, 16] tile;
            frag s32 [16] vector;
            apply i in vector.span vector.at(i) = __atomic_add(y.at(i), 1);
            apply {i, j} in tile.span {
                __atomic_add(y.at(j), 1);
                tile.at(i, j) = y.at(j);
            }
        }
    }
}

fn main() {}
