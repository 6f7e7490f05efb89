//! What a kernel does, as far as its name tells, and the names by which spans are grouped in tables.

use crate::{Span, Text, Value, keys};

/// A kind of device work that models are made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KernelClass {
    /// Matrix products and convolutions.
    Matrix,
    /// Attention.
    Attention,
    /// An operation on each element.
    Elementwise,
    /// Communication between ranks.
    Collective,
    /// Copies and fills, also those that a kernel makes.
    Copy,
    /// Reductions, normalisations, sorting, and all that is not recognised.
    Other,
}

/// The first row with a word in a kernel's name gives its class.
const CLASSES: [(KernelClass, &str); 8] = [
    // Inductor names a kernel after all that lies near it in the graph, so only the prefix counts.
    (KernelClass::Elementwise, "triton_poi_"),
    (KernelClass::Other, "triton_red_ triton_per_"),
    (KernelClass::Copy, "copy reshape_and_cache"),
    (
        KernelClass::Collective,
        "nccl nvshmem allreduce all_reduce cross_device_reduce allgather all_gather reduce_scatter \
         alltoall all_to_all",
    ),
    (KernelClass::Attention, "attention attn flash fmha sdpa"),
    (
        KernelClass::Matrix,
        "gemm gemv matmul nvjet xmma cutlass splitkreduce convolution conv2d convolve winograd \
         fully_connected marlin fused_moe triton_tem_",
    ),
    (KernelClass::Other, "reduce"),
    (KernelClass::Elementwise, "elementwise eltwise activation act_and_mul rotary loop_"),
];

impl KernelClass {
    /// That of a kernel with this short name and [operation](keys::GPU_KERNEL_OPERATION).
    pub fn of(name: &str, operation: &str) -> Self {
        let name = name.to_ascii_lowercase();
        let row = CLASSES.iter().find(|(_, words)| words.split(' ').any(|it| name.contains(it)));
        match operation {
            "copy" | "fill" => Self::Copy,
            _ => row.map_or(Self::Other, |(class, _)| *class),
        }
    }

    /// As the report has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Matrix => "matrix",
            Self::Attention => "attention",
            Self::Elementwise => "elementwise",
            Self::Collective => "collective",
            Self::Copy => "copy",
            Self::Other => "other",
        }
    }
}

/// The name of a marker's row. Of XLA's `Name:#key=value#`, that is `Name`.
#[inline]
pub fn marker_row(name: &Text) -> Option<Text> {
    let (length, _) = name.strip_suffix('#')?.match_indices(":#").next().filter(|it| it.0 > 0)?;
    Some(match name {
        Text::Borrowed(name) => Text::Borrowed(&name[..length]),
        Text::Owned(name) => name[..length].to_owned().into(),
    })
}

/// The name of the row of some device work, and the operation that tells it from others of that name.
#[inline]
pub fn work_row(span: &Span) -> (&Text, Option<&Text>) {
    row(&span.name, span.attribute(keys::GPU_KERNEL_OPERATION).and_then(Value::as_text))
}

/// A name that is its operation and a hash is grouped by the operation alone.
#[inline]
pub fn row<'a>(name: &'a Text, operation: Option<&'a Text>) -> (&'a Text, Option<&'a Text>) {
    match operation {
        Some(operation) if name.starts_with(&**operation) => (operation, None),
        _ => (name, operation),
    }
}

/// A name and its operation, if any, in one text. That comes first, because a narrow table cuts the end off.
pub fn title(name: &str, operation: &str) -> String {
    if operation.is_empty() { name.to_owned() } else { format!("{operation} ({name})") }
}

/// The same for a row, with no copy of a plain name.
#[inline]
pub fn row_title((name, operation): (&Text, Option<&Text>)) -> Text {
    operation.map_or_else(|| name.clone(), |operation| title(name, operation).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn real_kernels_have_their_classes() {
        for (class, names) in [
            (
                "matrix",
                "nvjet_sm90_tst_64x8_64x16_4x1_v_bz_TNT cutlass_80_simt_sgemm_128x32_8x5_nn_align1 \
                 cublasLt::splitKreduce_kernel gemm_fusion_dot_6 convolution_gpu_ref",
            ),
            (
                "attention",
                "kernel_unified_attention pytorch_flash::flash_fwd_kernel fmha_cutlassF_f32 \
                 cudnn_generated_fort_native_sdpa_sm90_flash_fprop_wgmma_f16_knob_7",
            ),
            (
                "elementwise",
                "at::native::vectorized_elementwise_kernel triton_poi_fused_all_reduce_mul_silu_1 \
                 vllm::act_and_mul_kernel loop_add_fusion",
            ),
            (
                "collective",
                "ncclDevKernel_AllReduce_Sum_f32_RING_LL vllm::cross_device_reduce_1stage",
            ),
            ("copy", "at::native::CatArrayBatchedCopy reshape_and_cache_kernel_flash"),
            (
                "other",
                "at::native::reduce_kernel loop_reduce_fusion triton_red_fused_all_reduce_0 f",
            ),
        ] {
            for name in names.split(' ') {
                assert_eq!(KernelClass::of(name, "").name(), class, "{name}");
            }
        }
        assert_eq!(KernelClass::of("at::native::elementwise_kernel", "copy"), KernelClass::Copy);
    }

    #[test]
    fn only_a_whole_xla_name_is_cut() {
        let names = ["Thunk:#hlo_op=a:#b#", "C#", "a:#b", ":#a=b#", "a:#"];
        let rows = names.map(|name| marker_row(&name.into()));
        assert_eq!(rows, [Some("Thunk".into()), None, None, None, None]);
    }
}
