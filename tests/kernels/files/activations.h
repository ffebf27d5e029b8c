// Inline functions that several sources share.
#pragma once

__co__ inline auto leaky(auto v, int slope) {
    return v < 0 ? v * slope : v;
}

__co__ inline s32 element(s32 [N] x, int i) {
    return x.at(i);
}
