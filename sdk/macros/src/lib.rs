//! The procedural macros of kernspan. Use the attribute as `kernspan::instrument`.

#![forbid(unsafe_code)]

mod constant;

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::visit_mut::{self, VisitMut};
use syn::{
    Block, Error, Expr, Ident, ItemFn, Path, Result, ReturnType, Stmt, Token, Type, parse_quote,
};

struct Options {
    domain: Path,
    name: Option<Expr>,
    kind: Option<Expr>,
    fields: TokenStream,
    err: bool,
}

impl Parse for Options {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        if input.is_empty() || input.peek2(Token![=]) || input.peek2(syn::token::Paren) {
            return Err(input.error("name a domain first, as in `#[kernspan::instrument(OPS)]`"));
        }
        let domain = input.parse()?;
        let mut options =
            Self { domain, name: None, kind: None, fields: TokenStream::new(), err: false };
        while !input.is_empty() {
            input.parse::<Token![,]>()?;
            let Some(option) = input.parse::<Option<Ident>>()? else { continue };
            if option == "name" {
                input.parse::<Token![=]>()?;
                options.name = Some(input.parse()?);
            } else if option == "kind" {
                input.parse::<Token![=]>()?;
                options.kind = Some(input.parse()?);
            } else if option == "fields" {
                let fields;
                syn::parenthesized!(fields in input);
                options.fields = fields.parse()?;
            } else if option == "err" {
                options.err = true;
            } else {
                let expected = "expected `name = …`, `kind = …`, `fields(…)` or `err`";
                return Err(Error::new(option.span(), expected));
            }
        }
        Ok(options)
    }
}

#[proc_macro_attribute]
#[expect(missing_docs, reason = "rustdoc would append them to those of the re-export")]
pub fn instrument(
    options: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    let item = TokenStream::from(item);
    // Keeping the item beside an error avoids a second error at each of its callers.
    let with_item = |error: Error| [error.into_compile_error(), item.clone()].into_iter().collect();
    expand(options.into(), item.clone()).unwrap_or_else(with_item).into()
}

#[doc(hidden)]
#[proc_macro]
pub fn if_constant(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    constant::choose(input.into()).into()
}

fn expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let Options { domain, name, kind, fields, err } = syn::parse2(options)?;
    let mut function: ItemFn = syn::parse2(item)?;
    if let Some(constness) = function.sig.constness {
        return Err(Error::new_spanned(constness, "a `const fn` cannot have a marker"));
    }
    let own_name = function.sig.ident.unraw().to_string();
    let name = name.unwrap_or_else(|| parse_quote!(#own_name));
    let [marker, result, error] =
        ["marker", "result", "error"].map(|name| Ident::new(name, Span::mixed_site()));
    let kind = kind.map(|kind| quote!(.with_kind(#kind)));
    let statements = &function.block.stmts;
    let output = nameable_output(&function.sig.output);

    let finish = quote! {
        if let ::core::result::Result::Err(#error) = &#result {
            #marker.fail(#error);
        }
        #result
    };
    let finish = if err { finish } else { quote!(#result) };
    let mut body = function.block.clone();
    function.block = if let Some(future) =
        returned_future(&mut body).filter(|_| function.sig.asyncness.is_none())
    {
        *future = parse_quote!({
            let #result = #future;
            async move {
                let #result = ::kernspan::FutureExt::in_span(#result, &#marker).await;
                #finish
            }
        });
        let statements = body.stmts;
        parse_quote!({
            let #marker = ::kernspan::span!(#domain, #name, #fields) #kind;
            #(#statements)*
        })
    } else if function.sig.asyncness.is_some() {
        parse_quote!({
            let #marker = ::kernspan::span!(#domain, #name, #fields) #kind;
            let #result = ::kernspan::FutureExt::in_span(
                async move {
                    // An async block has no other way to say what `?` and `return` convert to.
                    #[allow(unreachable_code, clippy::all, clippy::pedantic)]
                    if false {
                        let #result: #output = loop {};
                        return #result;
                    }
                    #(#statements)*
                },
                &#marker,
            )
            .await;
            #finish
        })
    } else if err {
        parse_quote!({
            let #marker = ::kernspan::task!(#domain, #name, #fields) #kind;
            let #result = ::kernspan::__private::call_once(move || -> #output { #(#statements)* });
            #finish
        })
    } else {
        parse_quote!({
            let #marker = ::kernspan::task!(#domain, #name, #fields) #kind;
            #(#statements)*
        })
    };
    Ok(quote!(#function))
}

/// The `async` block that a body ends in, alone or in `Box::pin`, as `async_trait` leaves it. The
/// work is then in that block, and a marker around the call would miss it.
fn returned_future(body: &mut Block) -> Option<&mut Expr> {
    let Stmt::Expr(tail, None) = body.stmts.last_mut()? else { return None };
    let is_pin = |function: &Expr| matches!(function, Expr::Path(path) if path.path.segments.last().is_some_and(|last| last.ident == "pin"));
    let future = match tail {
        Expr::Call(call) => call.args.first_mut().filter(|_| is_pin(&call.func))?,
        tail => tail,
    };
    matches!(future, Expr::Async(_)).then_some(future)
}

/// The return type, with `_` for each part that cannot be written inside a body.
fn nameable_output(output: &ReturnType) -> Type {
    struct Eraser;
    impl VisitMut for Eraser {
        fn visit_type_mut(&mut self, part: &mut Type) {
            match part {
                Type::ImplTrait(_) | Type::Never(_) => *part = parse_quote!(_),
                _ => visit_mut::visit_type_mut(self, part),
            }
        }
    }
    let ReturnType::Type(_, output) = output else { return parse_quote!(()) };
    let mut output = (**output).clone();
    Eraser.visit_type_mut(&mut output);
    output
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_misuse_is_named() {
        for (options, item, message) in [
            (
                quote!(),
                quote!(
                    fn f() {}
                ),
                "name a domain first",
            ),
            (
                quote!(name = "x"),
                quote!(
                    fn f() {}
                ),
                "name a domain first",
            ),
            (
                quote!(OPS, skip(x)),
                quote!(
                    fn f() {}
                ),
                "expected `name = …`",
            ),
            (
                quote!(OPS),
                quote!(
                    const fn f() {}
                ),
                "`const fn`",
            ),
            (
                quote!(OPS),
                quote!(
                    struct S;
                ),
                "expected `fn`",
            ),
        ] {
            let error = expand(options, item).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
