//! What the compiler says about an inline function or a call that is wrong.

use crate::sources::{assert_refused, compiled};

fn source(functions: &str, body: &str) -> String {
    let functions = functions.replace("FN", "\n__co__ inline");
    format!(
        "{functions}\n__co__ void k(f32 [N] x, s32 [4, 4] y, int n) {{ parallel by 1 : block, by 1 : group {{ {body} }} }}"
    )
}

#[test]
fn a_wrong_definition_is_refused_whether_or_not_it_is_called() {
    for (functions, message) in [
        ("FN int f(int a) { return f(a); }", "`f` calls itself"),
        ("FN int f(int a) { return g(a); } FN int g(int a) { return f(a); }", "`f` calls `g`"),
        ("FN int f(int a) { if (a > 0) return 1; }", "may end without a `return`"),
        ("FN void f(int a) { return a; }", "declared `void`"),
        ("FN int f(int a) { if (a > 0) return; return 1; }", "this returns none"),
        ("FN auto f() { return 1, 2; }", "has one result"),
        ("FN int f() { return 1; } const s32 [1] t = {f()};", "cannot use the name `f`"),
        ("FN void f() { break; }", "outside any loop of `f`"),
        ("FN void f() { parallel t by 32 return; }", "cannot leave the `parallel`"),
        ("FN void f() {} FN void f() {}", "already a function `f`"),
        ("FN void k() {}", "already a function `k`"),
        ("FN void wait() {}", "a word of the language"),
        ("FN void f(shared f32 [4] s) {}", "not declared `shared`"),
        ("FN void f(frag f32 t) {}", "needs a shape"),
        ("pub __co__ inline void f() {}", "cannot be `pub`"),
        ("#[tune(A = [1])] __co__ inline void f() {}", "takes no attribute"),
    ] {
        assert_refused(&source(functions, ""), &[message]);
    }
}

#[test]
fn a_wrong_call_is_refused() {
    for (functions, body, message) in [
        ("FN int f(int a) { return a; }", "v = f(1, 2);", "`f` takes 1 argument, not 2"),
        ("FN int f(int a) { return a; }", "f(1);", "is not used"),
        ("FN int f(int a) { return a; }", "v = call f(1);", "`call` is only for C++"),
        ("FN int f(int a) { return a; }", "f = 1; v = f(0);", "both an inline function and a value"),
        ("FN int f(int a) { return a; }", "v = f(x);", "expected a number"),
        ("FN void f() {}", "v = f();", "returns nothing"),
        ("FN int f() { return n; }", "v = f();", "sees none of its caller's names"),
        ("FN f32 f(f32 [K] v) { return v.at(0); }", "f(x) = 1;", "an element or a mutable scalar"),
        ("FN void f(f32 [K] K) {}", "f(x);", "`K` is already defined"),
        (
            "FN auto f(int a) { if (a > 0) return __iota(4); return __iota(8); }",
            "v = f(n);",
            "unlike another `return`",
        ),
        ("FN auto f(int a) { if (a > 0) return __iota(4); return 1; }", "v = f(n);", "expected a tile"),
        ("FN void f(int a) { a += 1; }", "f(1);", "passed by value"),
        ("FN void f(int& a) { a += 1; }", "f(n);", "an element or a mutable scalar"),
        ("FN void f(int& a) { a += 1; }", "f(x.at(0));", "a `s32&` is needed"),
        ("FN void f(f32 [A, B] v) {}", "f(y);", "holds `s32`"),
        ("FN void f(s32 [A] v) {}", "f(y);", "`.sqz()`"),
        ("FN void f(s32 [A, 2 * A] v) {}", "f(y);", "has shape [4, 4], but"),
        ("FN void f(s32 [A + B, 4] v) {}", "f(y);", "does not follow from `A + B`"),
        ("FN void f(frag s32 [A, B] t) {}", "f(y);", "expected a tile"),
        ("FN void f(auto t) { t += 1; }", "frag f32 [16, 8] c; f(c);", "passed by value"),
        (
            "FN void f(auto t) { one = t[0]; mma.fill one, 1; }",
            "frag f32 [16, 8] c[2]; f(c);",
            "passed by value",
        ),
        ("FN s32 [3, 4] f(auto v) { return v; }", "v = f(y);", "the result of `f` is declared"),
        (
            "FN auto f(auto v, int a) { if (a > 0) return v; return v; }",
            "v = f(y, n);",
            "only a number or a tile can be returned",
        ),
        (
            "FN auto f(auto v) { v.at(0) = 1; return v; }",
            "v = n > 0 && f(x).at(0) > 0;",
            "can only return a number or a tile",
        ),
        (
            "FN f32 f(f32 v, auto x) { x.at(0) = 1; return v; }",
            "frag f32 [16, 8] c; c = f(c, x);",
            "once for each element",
        ),
    ] {
        assert_refused(&source(functions, body), &[message]);
    }
}

#[test]
fn the_host_refuses_what_only_the_device_can_do() {
    for (function, body, message) in [
        ("void f() { yield; }", "f();", "`yield` ends a thread"),
        ("int f(int a) { foreach i in a if (i > 2) return i; return 0; }", "v = f(n);", "the host cannot"),
        ("int f(int a) { s32 b = a; return b; }", "v = n > 0 ? f(n) : 0;", "outside `parallel`"),
        ("int f() { parallel t by 32 {} return 1; }", "println(f());", "cannot start inside this statement"),
    ] {
        assert_refused(&format!("__co__ inline {function} __co__ void k(int n) {{ {body} }}"), &[message]);
    }
}

#[test]
fn an_error_of_any_stage_shows_the_calls_that_lead_to_it() {
    let chain = ["`inner` is called", "`outer` is called"];
    for (body, message) in
        [("v = missing;", "not defined"), ("parallel t by 32 : thread y.at(0, 0) = t;", "the same element")]
    {
        let functions = format!("FN void inner(auto y) {{ {body} }} FN void outer(auto y) {{ inner(y); }}");
        assert_refused(&source(&functions, "outer(y);"), &[message, chain[0], chain[1]]);
    }
}

#[test]
fn calls_that_multiply_or_nest_without_end_are_refused() {
    let chain = |length: usize, body: &str| -> String {
        let link = |at: usize| -> String {
            format!(
                "FN int link{at}(int a) {{ return {}; }}",
                body.replace("NEXT", &format!("link{}(a)", at + 1))
            )
        };
        let functions: String = (0..length).map(link).collect();
        source(&format!("{functions} FN int link{length}(int a) {{ return a; }}"), "y.at(0, 0) = link0(n);")
    };
    compiled(&chain(4, "NEXT + NEXT"));
    assert_refused(&chain(100, "NEXT + NEXT"), &["more than 262144 tokens"]);
    compiled(&chain(20, "NEXT + 1"));
    assert_refused(&chain(1000, "NEXT + 1"), &["nests more than 200 deep"]);
    let returns = "if (a == 1) return 2;".repeat(300);
    assert_refused(
        &source(&format!("FN int f(int a) {{ {returns} return 0; }}"), ""),
        &["nests more than 200 deep"],
    );
}
