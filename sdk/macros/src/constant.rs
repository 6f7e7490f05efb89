//! Tells a constant from a value that is made at run time, which `macro_rules!` cannot.

use proc_macro2::{TokenStream, TokenTree};
use syn::ext::IdentExt;
use syn::{Expr, Path};

/// Takes `(EXPRESSION)… {THEN} {OTHERWISE}`.
pub fn choose(input: TokenStream) -> TokenStream {
    let inside =
        |tree| if let TokenTree::Group(group) = tree { Some(group.stream()) } else { None };
    let groups: Vec<_> = input.into_iter().filter_map(inside).collect();
    let [expressions @ .., then, otherwise] = &groups[..] else { return TokenStream::new() };
    let is_known =
        |tokens: &TokenStream| syn::parse2(tokens.clone()).is_ok_and(|it| is_constant(&it));
    if expressions.iter().all(is_known) { then.clone() } else { otherwise.clone() }
}

fn is_constant(expression: &Expr) -> bool {
    match expression {
        Expr::Lit(_) => true,
        Expr::Group(group) => is_constant(&group.expr),
        Expr::Path(path) => path.qself.is_none() && names_a_constant(&path.path),
        Expr::Macro(call) => call.mac.path.segments.last().is_some_and(|last| {
            ["concat", "env", "stringify"].iter().any(|name| last.ident == name)
        }),
        _ => false,
    }
}

/// Names are not resolved yet, so this goes by Rust's conventions. A type's constants do not count,
/// since the type may be generic, and a `static` cannot depend on that.
fn names_a_constant(path: &Path) -> bool {
    let names: Vec<_> = path.segments.iter().map(|part| part.ident.unraw().to_string()).collect();
    names.split_last().is_some_and(|(item, modules)| {
        let is_module = |name: &String| !name.contains(char::is_uppercase);
        item.contains(char::is_uppercase)
            && !item.contains(char::is_lowercase)
            && modules.iter().all(is_module)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(expression: &str) -> String {
        choose(format!("(OPS) ({expression}) {{yes}} {{no}}").parse().unwrap()).to_string()
    }

    #[test]
    fn only_what_a_static_can_hold_is_constant() {
        for name in ["\"a\"", "NAME", "::kernspan::names::LOAD", "L2_NORM", "concat!(\"a\", 1)"] {
            assert_eq!(chosen(name), "yes", "{name}");
        }
        for name in
            ["name", "*NAME", "NAMES[i]", "Self::NAME", "T::NAME", "<t>::N", "Op::Add", "f!()"]
        {
            assert_eq!(chosen(name), "no", "{name}");
        }
    }
}
