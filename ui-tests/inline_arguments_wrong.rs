croqtile::croq! {
    __co__ inline f32 first(f32 [N] x) { return x.at(0); }
    __co__ inline f32 corner(f32 [N, N] x) { return x.at(0, 0); }
    __co__ inline int split(f32 [A + B] x) { return A; }
    __co__ inline void bump(s32& n) { n += 1; }
    __co__ inline void clear(frag f32 [M, N]& t) { t = 0; }
    __co__ inline void both(auto& to, auto from) {}

    __co__ void kernel(f32 [4] x, f32 [4, 8] y, s32 [4] z) {
        parallel by 1 : group {
            frag f32 [16, 8] tiles[2];
            a = first(x, 1);
            b = first(z);
            c = first(y);
            d = corner(y);
            e = split(x);
            f = call first(x);
            g = bump(z.at(0));
            first(x);
            bump(3);
            bump(x.at(0));
            clear(y);
            both(tiles, tiles);
            corner = 1;
            h = corner(y);
        }
    }
}

fn main() {}
