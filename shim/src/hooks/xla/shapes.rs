//! The shape and dtype of the tensors that TensorFlow allocates, from the arguments of their constructors.
//!
//! A shape is believed only if it gives both the number of elements that is stored beside it and the very size that the
//! allocator is asked for.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;
use whyoom_track::ledger::Brief;
use whyoom_track::shape::Shape;

use crate::base::arch::Entry;
use crate::watch;

// Tensor(Allocator*, DataType, const TensorShape&), with and without attributes, as a whole object and as a base
observers! { OBSERVERS:
    _ZN10tensorflow6TensorC1EPN3tsl9AllocatorENS_8DataTypeERKNS_11TensorShapeE => on_tensor;
    _ZN10tensorflow6TensorC2EPN3tsl9AllocatorENS_8DataTypeERKNS_11TensorShapeE => on_tensor;
    _ZN10tensorflow6TensorC1EPN3tsl9AllocatorENS_8DataTypeERKNS_11TensorShapeERKNS1_20AllocationAttributesE => on_tensor;
    _ZN10tensorflow6TensorC2EPN3tsl9AllocatorENS_8DataTypeERKNS_11TensorShapeERKNS1_20AllocationAttributesE => on_tensor;
}

// Tensor(DataType, const TensorShape&, TensorBuffer*). Generated kernels and XLA allocate first, and wrap that afterwards.
observers! { WRAPPING:
    _ZN10tensorflow6TensorC1ENS_8DataTypeERKNS_11TensorShapeEPNS_12TensorBufferE => on_wrapping;
    _ZN10tensorflow6TensorC2ENS_8DataTypeERKNS_11TensorShapeEPNS_12TensorBufferE => on_wrapping;
}

/// By the numbers of types.proto.
const DTYPES: [Option<u8>; 27] = Shape::numbers_of([
    "",
    "float32",
    "float64",
    "int32",
    "uint8",
    "int16",
    "int8",
    "",
    "complex64",
    "int64",
    "bool",
    "qint8",
    "quint8",
    "qint32",
    "bfloat16",
    "",
    "",
    "uint16",
    "complex128",
    "float16",
    "",
    "",
    "uint32",
    "uint64",
    "float8_e5m2",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
]);

/// `TensorShape`
#[repr(C)]
#[derive(Clone, Copy)]
struct Packed {
    sizes: [u8; 14],
    dimensions: u8,
    /// 0 for sizes of 16 bits, 1 for 32, and 2 for a pointer to an `InlinedVector<int64_t, 4>`.
    form: u8,
    elements: i64,
}

/// No pointer is followed until the plain forms have proved the layout.
static IS_VERIFIED: AtomicBool = AtomicBool::new(false);

per_thread! {
    static NEXT: Option<(usize, Shape)> = None;
}

pub fn take(allocator: usize, bytes: u64) -> Option<Shape> {
    let (_, shape) = NEXT.take().filter(|(from, shape)| (*from, shape.bytes()) == (allocator, bytes))?;
    if !IS_VERIFIED.load(Relaxed) && shape.sizes().any(|size| size > 1) {
        IS_VERIFIED.store(true, Relaxed);
    }
    Some(shape)
}

fn on_tensor(entry: &Entry) {
    let [_this, allocator, dtype, packed, ..] = entry.arguments;
    NEXT.set(decode(dtype, packed).map(|shape| (allocator, shape)));
}

fn on_wrapping(entry: &Entry) {
    let [_this, dtype, packed, buffer, ..] = entry.arguments;
    watch::observe_if_started(|watch| {
        // SAFETY: a buffer has a vtable, a count of references and its address. That is only looked up, and not followed.
        let [_, _, address] = *unsafe { (buffer as *const [u64; 3]).as_ref() }?;
        decode(dtype, packed).map(|shape| watch.log(Brief::ChunkShaped { address, shape }))
    });
}

fn decode(dtype: usize, packed: usize) -> Option<Shape> {
    // SAFETY: by the mangled names it is a reference to a `TensorShape`, which has been this large in every release.
    let packed = unsafe { *(packed as *const Packed) };
    Shape::new((*DTYPES.get(dtype as u32 as usize)?)?, &sizes(packed)?)
}

fn sizes(Packed { sizes, dimensions, form, elements }: Packed) -> Option<SmallVec<[i64; 8]>> {
    let count = usize::from(dimensions);
    let sizes: SmallVec<_> = match form {
        0 => sizes.as_chunks().0.get(..count)?.iter().map(|&size| u16::from_ne_bytes(size).into()).collect(),
        1 => sizes.as_chunks().0.get(..count)?.iter().map(|&size| u32::from_ne_bytes(size).into()).collect(),
        2 if count <= 8 && IS_VERIFIED.load(Relaxed) => {
            out_of_line(usize::from_ne_bytes(*sizes.first_chunk()?), count)?
        }
        _ => return None,
    };
    (sizes.iter().try_fold(1i64, |product, &size| product.checked_mul(size)) == Some(elements)).then_some(sizes)
}

/// The vector begins with twice its length, plus one if its elements are not in it.
fn out_of_line(vector: usize, count: usize) -> Option<SmallVec<[i64; 8]>> {
    // SAFETY: the form says that this points to the vector, and its elements are read only if its length is as expected.
    unsafe {
        let [length, data] = *(vector as *const [usize; 2]).as_ref()?;
        let data = if length & 1 == 1 { data } else { vector + size_of::<usize>() };
        (length >> 1 == count).then(|| std::slice::from_raw_parts(data as *const i64, count).into())
    }
}
