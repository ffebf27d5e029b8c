croqtile::croq! {
    __co__ void kernel(f32 [4] x, s32 [4] n) {
        parallel t by 4 : thread {
            n.at(t) = __popc(x.at(t));
            x.at(t) = __bitcast<f16>(n.at(t));
            x.at(t) = __bitcast<f16>(0x10000);
            n.at(t) = __bitcast<bool>(__to<u8>(t));
        }
    }
}

fn main() {}
