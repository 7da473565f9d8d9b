//! The shape and dtype of the tensor that PyTorch is about to allocate.

use whyoom_track::shape::Shape;

use crate::base::arch::Entry;

observers! { OBSERVERS:
    _ZN2at6detail13empty_genericEN3c108ArrayRefIlEEPNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeESt8optionalINS1_12MemoryFormatEE
        => on_empty;
    _ZN2at6detail21empty_strided_genericEN3c108ArrayRefIlEES3_PNS1_9AllocatorENS1_14DispatchKeySetENS1_10ScalarTypeE
        => on_empty_strided;
    _ZN2at6native12resize_cuda_ERKNS_6TensorEN3c108ArrayRefIlEESt8optionalINS4_12MemoryFormatEE => on_resize;
}

/// The bit for CUDA in a `DispatchKeySet`.
const CUDA_KEY: usize = 1 << 1;
const MOST_DIMENSIONS: usize = 16;

#[derive(Clone, Copy)]
enum Next {
    Unknown,
    /// With its bytes, which take long to work out from the packed sizes.
    Tensor(u64),
    /// Many ops make their result with no elements, and then resize it. `None` if there are several that differ.
    Placeholder(Option<u8>),
}

per_thread! {
    static NEXT: Next = Next::Unknown;
    /// That of `Next::Tensor`. It is apart since it is written byte by byte, and each copy that follows at once stalls.
    static SHAPE: Option<Shape> = None;
}

/// The shape for an allocation that has been made or has failed, unless its size says that it is some other tensor's.
#[inline]
pub fn take(bytes: Option<u64>) -> Option<Shape> {
    let Next::Tensor(least) = NEXT.replace(Next::Unknown) else { return None };
    // An allocator may round up to a power of two, or leave up to 20 MiB of a block unsplit.
    let most = least.saturating_mul(2).saturating_add(if least > 1 << 20 { 20 << 20 } else { 512 });
    if bytes.is_none_or(|bytes| (least..=most).contains(&bytes)) { SHAPE.get() } else { None }
}

fn expect(sizes: usize, dimensions: usize, dtype: Option<u8>) {
    let sizes = match dimensions {
        0 => &[],
        // SAFETY: by the mangled names these are an `ArrayRef<long>`, which comes after a hidden result or a tensor.
        1..=MOST_DIMENSIONS => unsafe { std::slice::from_raw_parts(sizes as *const i64, dimensions) },
        _ => return NEXT.set(Next::Unknown),
    };
    let elements = sizes.iter().fold(1u64, |elements, &size| elements.saturating_mul(size as u64));
    NEXT.set(match NEXT.get() {
        _ if elements > 0 => dtype.and_then(|dtype| tensor(dtype, sizes, elements)).unwrap_or(Next::Unknown),
        Next::Placeholder(other) => Next::Placeholder(dtype.filter(|_| dtype == other)),
        _ => Next::Placeholder(dtype),
    });
}

fn tensor(dtype: u8, sizes: &[i64], elements: u64) -> Option<Next> {
    let bytes = Shape::element_bytes_of(dtype)?.saturating_mul(elements);
    SHAPE.set(Shape::new(dtype, sizes));
    Some(Next::Tensor(bytes))
}

fn on_empty(entry: &Entry) {
    let [_result, sizes, dimensions, _allocator, keys, dtype] = entry.arguments;
    if keys & CUDA_KEY != 0 {
        expect(sizes, dimensions, Some(dtype as u8));
    }
}

fn on_empty_strided(entry: &Entry) {
    let ([_result, sizes, dimensions, ..], [keys, dtype]) = (entry.arguments, entry.on_stack);
    if keys & CUDA_KEY != 0 {
        expect(sizes, dimensions, Some(dtype as u8));
    }
}

fn on_resize(entry: &Entry) {
    let [_tensor, sizes, dimensions, ..] = entry.arguments;
    let dtype = if let Next::Placeholder(dtype) = NEXT.get() { dtype } else { None };
    expect(sizes, dimensions, dtype);
}
