//! Short names for kernels.

use cpp_demangle::{DemangleOptions, Symbol};

/// Entry points that run the kernel in their template argument. By their own name, all GEMMs would be one.
const WRAPPERS: [&str; 3] = ["cutlass::Kernel<", "cutlass::Kernel2<", "cutlass::device_kernel<"];

/// Demangles a symbol, and leaves out its return type, template arguments and parameters.
pub(super) fn short_name(symbol: &str) -> String {
    let options = DemangleOptions::new().no_params().no_return_type();
    // Plain names such as `i` would parse as mangled types.
    let parsed = symbol.starts_with("_Z").then(|| Symbol::new(symbol.as_bytes()).ok()).flatten();
    let demangled = parsed.and_then(|parsed| parsed.demangle_with_options(&options).ok());
    let demangled = demangled.or_else(|| leading_name(symbol));
    let full = demangled.as_deref().unwrap_or(symbol);
    if !full.contains(['<', '(']) && demangled.is_none() {
        return symbol.to_owned();
    }

    let declared = full.strip_prefix("void ").unwrap_or(full);
    let wrapped = WRAPPERS.iter().find_map(|wrapper| declared.strip_prefix(wrapper));
    let full = wrapped.unwrap_or(full);

    let mut short = String::new();
    let mut depth = 0usize;
    for character in full.replace("(anonymous namespace)::", "").chars() {
        match character {
            '<' | '(' => depth += 1,
            '>' | ')' => depth = depth.saturating_sub(1),
            _ if depth == 0 => short.push(character),
            _ => {}
        }
    }
    // SYCL names a kernel by a type, whose symbol reads "typeinfo name for T".
    let short = short.replace(" const", "");
    short.split_whitespace().next_back().unwrap_or(symbol).to_owned()
}

/// The plain parts at the start of a symbol that was cut short, or is beyond the demangler.
fn leading_name(symbol: &str) -> Option<String> {
    let mut rest = symbol.strip_prefix("_Z")?.trim_start_matches(['N', 'L']);
    let mut parts = Vec::new();
    while let Some((len, after)) =
        rest.find(|c: char| !c.is_ascii_digit()).map(|end| rest.split_at(end))
    {
        let Some((part, after)) = len.parse().ok().and_then(|len| after.split_at_checked(len))
        else {
            break;
        };
        parts.extend((!part.starts_with("_GLOBAL__N")).then_some(part));
        // A name that is not nested has one part, and then the parameters' types.
        rest = if symbol.starts_with("_ZN") { after } else { "" };
    }
    (!parts.is_empty()).then(|| parts.join("::"))
}

#[cfg(test)]
mod tests {
    use super::short_name;

    #[test]
    fn names_are_short_and_keep_their_namespace() {
        for (symbol, short) in [
            ("matmul", "matmul"),
            ("i", "i"),
            ("my kernel", "my kernel"),
            ("_Z6matmulPfS_i", "matmul"),
            ("_ZN3llm4gemmIfLi16EEEvPT_", "llm::gemm"),
            ("_ZN2at12_GLOBAL__N_17softmaxEv", "at::softmax"),
            ("_ZTSN3llm7SoftmaxIfEE", "llm::Softmax"),
            ("_ZTSZ4mainE9VectorAdd", "main::VectorAdd"),
            ("void llm::gemm<float, 16>(float*, int)", "llm::gemm"),
            ("_ZN2at12_GLOBAL__N_16reduceILi4EN3cut", "at::reduce"),
            ("_ZN7cutlass7Kernel2I15cutlass_80_gemmEEvNT_6ParamsE", "cutlass_80_gemm"),
            ("void cutlass::device_kernel<flash::Forward<float, 4> >(Params)", "flash::Forward"),
            ("cutlass::Kernel<", "cutlass::Kernel<"),
            ("_Z", "_Z"),
            ("<>", "<>"),
        ] {
            assert_eq!(short_name(symbol), short, "{symbol}");
        }
    }
}
