croqtile::croq! {
    __co__ inline f32 logged(f32 v) {
        shared f32 [1] last;
        last.at(0) = v;
        return v;
    }

    __co__ void collisions(f32 [8, 8] x, s32 [8] at, f32 [8, 8] y, s32 [8] counts) {
        parallel by 1 : block {
            t = x.load();
            rows = at.load();
            frag f32 [8, 1] column;
            f32 total = 0;
            y.at(rows, 0) += 1;
            y.at(rows.span_as(8, 1), 0) = t;
            counts.at(counts.at(rows)) = 1;
            y.store(logged(t));
            chosen = rows > 0 ? __atomic_add(counts.at(rows), 1) : 0;
            apply {i, j} in t.span total += t.at(i, j);
            apply {i, j} in t.span y.at(i, 0) = t.at(i, j);
            apply {i, j} in t.span column.at(i, 0) = t.at(i, j);
            apply {i, j} in t.span y.at(i, j) = t.sum();
            apply {i, j} in t.span sync.shared;
            foreach turn in 2 apply {i, j} in t.span if (i > j) break;
        }
    }

    __co__ inline auto doubled(auto& t) { t *= 2; return t; }
    __co__ inline f32 difference(f32 a, f32 b) { return a - b; }

    __co__ void changed_meanwhile(f32 [8] x) {
        parallel by 1 : block {
            frag f32 [8] t = x.load();
            x.store(difference(t, doubled(t)));
        }
    }
}

fn main() {}
