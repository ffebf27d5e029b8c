croqtile::croq! {
    __co__ void kernel(f32 [8, 12] x) {
        parallel b by 2 : block {
            shared event e;
            trigger.cluster e;
            f = tma.copy.multicast x => shared;
        }
    }
}

fn main() {}
