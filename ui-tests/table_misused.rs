croqtile::croq! {
    const f32 [2] outer = {1, N};
    const f32 [2] twice = {1, 2};
    const f32 [2] twice = {3, 4};

    __co__ void declared(f32 [4] x) {
        const f32 [3] too_few = {1, 2};
        const f32 [2, 2] ragged = {{1, 2}, 3};
        const u8 [2] too_large = {1, 256};
        const f32 [1] from_data = {x.at(0)};
        const f32 [1] unlisted;
        parallel t by 4 : thread {
            local f32 [2] listed = {1, 2};
        }
    }

    __co__ void used(f32 [4] x) {
        const f32 [4] table = {1, 2, 3, 4};
        parallel t by 4 : thread {
            table.at(t) = 0;
            dma.copy x => table;
            tma.copy table => shared;
        }
    }
}

fn main() {}
