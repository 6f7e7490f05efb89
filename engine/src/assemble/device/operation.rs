//! The operation that a kernel's symbol holds, where its short name does not tell it from others.

/// Words of PyTorch's functors and launchers that say nothing of the operation. Each has one of the first four.
const FILLER: [&str; 17] = [
    "functor",
    "kernel",
    "ops",
    "cuda",
    "impl",
    "on",
    "self",
    "other",
    "nan",
    "tensor",
    "scalar",
    "direct",
    "bfloat16",
    "float16",
    "out",
    "launch",
    "generator",
];
/// Wrappers begin with one of these. The operation is in their template arguments.
const WRAPPERS: [&str; 6] = ["binary", "unary", "aunary", "bunary", "gpu", "global"];
/// OpenVINO's hashes have about 19.
const LEAST_HASH_DIGITS: usize = 12;

/// Such as `add` or `silu` for PyTorch, and a name without its hash for OpenVINO.
pub(super) fn operation(symbol: &str, short_name: &str) -> Option<String> {
    let is_shared = short_name.contains("elementwise_") || short_name.ends_with("::reduce_kernel");
    if is_shared && short_name.starts_with("at::") {
        let own = short_name.rsplit("::").next()?;
        return identifiers(symbol).skip_while(|it| *it != own).skip(1).find_map(named_by);
    }
    let numbers = short_name.trim_end_matches(|it: char| it == '_' || it.is_ascii_digit()).len();
    let hash = short_name[numbers..].split('_').nth(1)?;
    (numbers > 0 && hash.len() >= LEAST_HASH_DIGITS).then(|| short_name[..numbers].to_owned())
}

/// The names in a mangled symbol, which may be cut short. Each follows its length.
fn identifiers(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        loop {
            let (before, number) = rest.split_at(rest.find(|it: char| it.is_ascii_digit())?);
            let (digits, after) = number.split_at(number.find(|it: char| !it.is_ascii_digit())?);
            // The other numbers are literals, as in `Li4E`, and references, as in `S4_`.
            let is_literal = before.bytes().nth_back(1) == Some(b'L') || before.ends_with("Lin");
            let is_reference = after.starts_with('_') && before.ends_with(['S', 'T', 'E']);
            let length = if is_literal || is_reference { 0 } else { digits.parse().ok()? };
            let name;
            (name, rest) = after.split_at_checked(length)?;
            if !name.is_empty() {
                return Some(name);
            }
        }
    })
}

fn named_by(identifier: &str) -> Option<String> {
    let (mut snake, mut previous) = (String::new(), '_');
    for letter in identifier.replace("CUDA", "Cuda").chars() {
        snake.extend((letter.is_ascii_uppercase() && previous.is_ascii_lowercase()).then_some('_'));
        snake.push(letter.to_ascii_lowercase());
        previous = letter;
    }
    let mut words = Vec::from_iter(snake.split('_').filter(|word| !word.is_empty()));
    let is_named = words.iter().any(|word| FILLER[..4].contains(word));
    let is_wrapper = words.first().is_some_and(|word| WRAPPERS.contains(word));
    words.retain(|word| !FILLER.contains(word));
    (is_named && !is_wrapper && !words.is_empty()).then(|| words.join("_"))
}

#[cfg(test)]
mod tests {
    use super::super::kernel_name::short_name;
    use super::*;

    /// PyTorch 2.11's, as a Llama launched them.
    #[test]
    fn real_symbols_give_their_operations() {
        let vectorized = "_ZN2at6native29vectorized_elementwise_kernelILi8E";
        let reduce = "_ZN2at6native13reduce_kernelILi512ELi1ENS0_8ReduceOpIfNS0_";
        for (start, rest, expected) in [
            (vectorized, "NS0_21CUDAFunctorOnSelf_addIfEESt5arrayIPcLm2EEEEviT0_T1_", "add"),
            (
                vectorized,
                "NS0_13BinaryFunctorIN3c108BFloat16ES4_S4_NS0_15binary_internal10MulFunctorIfEEEESt5",
                "mul",
            ),
            (
                vectorized,
                "ZZZNS0_62_GLOBAL__N__7d4ed096_23_ActivationSiluKernel_cu_751192d7_1559511silu_kernelERNS_",
                "silu",
            ),
            (
                "_ZN2at6native27unrolled_elementwise_kernelI",
                "ZZZNS0_23direct_copy_kernel_cudaERNS_18TensorIteratorBaseEENKUlvE1_clEv",
                "copy",
            ),
            (
                "_ZN2at6native18elementwise_kernelILi128ELi4E",
                "ZNS0_22gpu_kernel_impl_nocastIZZZNS0_15neg_kernel_cudaERNS_18TensorIteratorBaseEE",
                "neg",
            ),
            (reduce, "7MeanOpsIffffEEjfLi4ELi4EEEEEvT1_", "mean"),
            (reduce, "14func_wrapper_tIfZNS0_11sum_functorIfffEclERNS_14TensorIterator", "sum"),
            (
                "_ZN2at6native43distribution_elementwise_grid_stride_kernelIfLi4E",
                "ZNS0_9templates4cuda20normal_and_transformIffPNS_17CUDAGeneratorImplEZZZNS4_13normal_kernelIS7_EE",
                "normal",
            ),
            (vectorized, "NS0_21CUDAFun", ""),
            ("convolution_gpu_ref_256772014385324495_0_0", "", "convolution_gpu_ref"),
            ("gemm_fusion_dot_6", "", ""),
            ("_123456789012345", "", ""),
            ("_Z6matmulPfS_i", "", ""),
        ] {
            let symbol = format!("{start}{rest}");
            let found = operation(&symbol, &short_name(&symbol));
            assert_eq!(found.unwrap_or_default(), expected, "{symbol}");
        }
    }
}
