//! Points generated code at `croqtile`, which its user may have renamed, or may reach only through another crate.

use proc_macro::{Group, TokenStream, TokenTree};

/// Runs `expand` on what follows the first token of `input`, and puts that token in the place of each `::croqtile` in the result.
pub(crate) fn with_root(input: TokenStream, expand: impl FnOnce(TokenStream) -> TokenStream) -> TokenStream {
    let mut trees = input.into_iter();
    let Some(root) = trees.next() else { return TokenStream::new() };
    rooted(expand(trees.collect()), &root)
}

fn rooted(stream: TokenStream, root: &TokenTree) -> TokenStream {
    let mut trees: Vec<TokenTree> = Vec::new();
    for tree in stream {
        let follows_colons = matches!(&trees[..], [.., TokenTree::Punct(first), TokenTree::Punct(second)] if *first == ':' && *second == ':');
        match tree {
            TokenTree::Ident(name) if follows_colons && name.to_string() == "croqtile" => {
                trees.truncate(trees.len() - 2);
                trees.push(root.clone());
            }
            TokenTree::Group(group) => {
                let mut new = Group::new(group.delimiter(), rooted(group.stream(), root));
                new.set_span(group.span());
                trees.push(new.into());
            }
            other => trees.push(other),
        }
    }
    trees.into_iter().collect()
}
