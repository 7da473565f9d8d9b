//! Host memory that rises and is no leak: a block or a bounded buffer that is being filled, the few huge blocks of one
//! call, a model being built, one step, or an import.

use whyoom_report::units::Bytes;
use whyoom_report::words::{counted, limit_name};
use whyoom_report::{Cause, Finding, Frame, KeptAs, MemoryKind, Site};
use whyoom_track::frames::{Code, Maker};
use whyoom_track::framework;

use super::case::{Case, finding};

/// A loop makes its blocks through one stack.
const MOST_ALIKE: u64 = 3;
const FEW_BLOCKS: u64 = 16;
const TABLES: [&str; 4] = ["/pandas/", "/polars/", "/pyarrow/", "/sklearn/"];
/// In small letters, what a line says that joins two tables.
const JOINS: [&str; 2] = ["merge", "join"];

const GROUPINGS: [&str; 2] = [".groupby(", "pivot_table("];

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    BeingFilled,
    Buffer,
    OneCall,
    Model,
    Step,
    Import,
}

/// `None` for a line that may be leaking.
pub fn shape(case: &Case, site: &Site) -> Option<Shape> {
    let kept_as = site.keeping.as_ref().map(|keeping| keeping.kept_as);
    let code = |frame: &Frame| Some(Code { file: frame.file.clone()?, function: frame.function.clone()? });
    let is_import = |frame: &Frame| frame.file.as_ref().is_some_and(|it| it.starts_with("<frozen importlib"));
    match site.huge_blocks {
        _ if matches!(kept_as, Some(KeptAs::UnusedWeights | KeptAs::Graph)) => None,
        _ if kept_as == Some(KeptAs::Bounded) => Some(Shape::Buffer),
        _ if case.frames(site).filter_map(code).any(|code| framework::builds_a_model(&code)) => Some(Shape::Model),
        _ if case.frames(site).take(4).any(is_import) => Some(Shape::Import),
        _ if kept_as == Some(KeptAs::ByTheStep) => Some(Shape::Step),
        // An optimiser makes its state in its first step.
        _ if kept_as != Some(KeptAs::Collected)
            && case
                .frames(site)
                .next()
                .and_then(code)
                .is_some_and(|it| framework::maker(&it) == Some(Maker::Optimiser)) =>
        {
            Some(Shape::Step)
        }
        Some(blocks) if blocks.are_being_filled && case.passes_through(site, &TABLES) => Some(Shape::OneCall),
        Some(blocks) if blocks.are_being_filled => Some(Shape::BeingFilled),
        Some(_) if kept_as == Some(KeptAs::Collected) => None,
        // A call may be a whole run of training, but not one that is made to work on a table.
        Some(_) if kept_as == Some(KeptAs::InACall) && case.passes_through(site, &TABLES) => Some(Shape::OneCall),
        Some(blocks) => (blocks.count <= FEW_BLOCKS
            && (blocks.most_alike <= MOST_ALIKE || kept_as == Some(KeptAs::InACall)))
        .then_some(Shape::OneCall),
        None => None,
    }
}

pub fn find(case: &Case) -> Option<Finding> {
    let shaped = || case.sites(MemoryKind::Host).filter_map(|site| Some((site, shape(case, site)?)));
    // A model, a step and an import each come from many lines.
    let bytes = |&(site, shape): &(&Site, Shape)| match shape {
        Shape::BeingFilled | Shape::Buffer | Shape::OneCall => site.bytes,
        _ => shaped().filter(|other| other.1 == shape).map(|(site, _)| site.bytes).sum(),
    };
    let (site, shape) = shaped().filter(|(site, _)| site.climb.is_some()).max_by_key(|it| (bytes(it), it.0.bytes))?;
    let (bytes, limit) = (bytes(&(site, shape)), case.host.limit.as_ref());
    ((case.is_at_an_end() || case.host.reason.is_some()) && bytes >= case.host.resident_bytes / 10).then_some(())?;
    let (count, asked) = site.huge_blocks.map_or((0, bytes), |blocks| (blocks.count, blocks.bytes));
    let (blocks, size, so_far) =
        (if count == 1 { "a block".into() } else { counted(count, "block") }, Bytes(asked), Bytes(bytes));
    let (what, fix) = match shape {
        Shape::BeingFilled => (
            format!("One line made {blocks} of {size} at once, which takes memory as it is filled: {so_far} so far."),
            keep_it_sparse(site).unwrap_or(
                "Make it smaller: lower its capacity, or use a smaller dtype (uint8 for pictures, float16). Or keep it \
                 in a file with np.memmap.",
            ),
        ),
        Shape::Buffer => (
            format!("A buffer of a fixed length is being filled, and takes an estimated {so_far} so far."),
            site.keeping.as_ref()?.fix.as_deref()?,
        ),
        Shape::OneCall => (
            format!("One line has made {blocks} of {size} in all, and nothing shows that they pile up."),
            keep_it_sparse(site).unwrap_or_else(|| for_a_call(case, site)),
        ),
        Shape::Import => {
            (format!("The job's imports have taken {so_far} so far."), "It needs more memory than this to start.")
        }
        Shape::Step => (
            format!("One step's activations, gradients or optimiser state take {so_far} so far."),
            "Use a smaller batch or a smaller model, or torch.utils.checkpoint. If nothing is trained, run it \
             under torch.no_grad().",
        ),
        Shape::Model => (
            format!("A model is being built or loaded, and its weights take {so_far} so far."),
            "Build it in bfloat16 (dtype=torch.bfloat16), or straight on the GPU (with torch.device(\"cuda\"), or \
             device_map=\"auto\"). To load a checkpoint, build it on the meta device and use load_state_dict(..., assign=True).",
        ),
    };
    // Until Python has been asked, those may be the weights of many models.
    let verdict = if shape == Shape::Model && site.keeping.is_none() { "It rises, and" } else { "It is no leak, but" };
    let of_the_limit =
        limit.map_or(String::new(), |it| format!(" {verdict} {} is {}.", limit_name(it), Bytes(it.bytes)));
    let is_beyond =
        matches!(shape, Shape::BeingFilled | Shape::OneCall) && limit.is_some_and(|limit| asked >= limit.bytes);
    let cause = if is_beyond { Cause::OversizedRequest } else { Cause::HostLimit };
    let found = finding(cause, is_beyond || case.is_short(), bytes, what + &of_the_limit, fix);
    let keeping = site.keeping.as_ref().filter(|it| !matches!(it.kept_as, KeptAs::InACall | KeptAs::ByTheStep));
    let stored_at = keeping.filter(|_| shape == Shape::Buffer).and_then(|it| it.stored_at.clone());
    Some(Finding {
        location: site.location.clone(),
        holder: keeping.and_then(|it| it.holder.clone()),
        stored_at,
        ..found
    })
}

fn has_any(site: &Site, calls: &[&str]) -> bool {
    site.location.iter().flat_map(|it| &it.source).any(|source| calls.iter().any(|call| source.contains(call)))
}

/// For a line that makes a sparse matrix dense.
pub fn keep_it_sparse(site: &Site) -> Option<&'static str> {
    let fix = "Keep the matrix sparse: drop this conversion, or convert only a few rows at a time.";
    has_any(site, &[".todense(", ".toarray(", ".to_dense("]).then_some(fix)
}

fn for_a_call(case: &Case, site: &Site) -> &'static str {
    let in_pandas =
        || case.frames(site).filter(|frame| frame.file.as_ref().is_some_and(|file| file.contains("/pandas/")));
    let functions = || in_pandas().filter_map(|frame| frame.function.as_ref()).map(|name| name.to_lowercase());
    if functions().any(|name| JOINS.iter().any(|word| name.contains(word))) {
        "A join gives a row for each pair with the same key. Check the keys for duplicates (drop_duplicates(), or \
         validate=\"many_to_one\"), keep only the columns that are needed, or merge in chunks."
    } else if has_any(site, &GROUPINGS) {
        "Grouping by categorical columns makes a row for every combination, unless observed=True is passed. Otherwise \
         group by fewer keys, or one chunk of rows at a time."
    } else if functions().next().is_some() {
        "Shrink what this call is given: fewer columns, a smaller dtype (float32, category, sparse=True), or one chunk of \
         rows at a time."
    } else {
        "Shrink what this call is given, use a smaller dtype, or do this work in pieces. Check that any broadcast or copy \
         behind it is meant."
    }
}
