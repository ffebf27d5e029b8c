croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x, int n) {
        parallel b by 2 : block {
            x.at(1.5, 0) = 1;
            v = x + 1;
            wait n;
            shared f32 [4] tiles[2];
            tiles.at(0) = 1;
            w = x[0];
        }
    }
}

fn main() {}
