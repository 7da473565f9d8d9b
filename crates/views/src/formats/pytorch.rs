//! A snapshot as `torch.cuda.memory._dump_snapshot()` writes it. A region is a segment there, and a chunk a block.

use whyoom_report::{Chunk, MemoryKind, Origin, Pool, Report, StackId};

use super::calls::{self, Call};
use super::pickle;

/// The traces are a list with an entry for every index up to the highest.
const MOST_DEVICES: u32 = 1024;

#[derive(PartialEq, Eq, Hash)]
enum Shared {
    Stack(Option<StackId>),
    Frame(Call),
}

type Pickle = pickle::Pickle<Shared>;

struct Segment<'a> {
    device: u32,
    address: u64,
    origin: Option<Origin>,
    blocks: Vec<&'a Chunk>,
}

impl Segment<'_> {
    fn live(&self) -> impl Iterator<Item = (&Chunk, Origin)> {
        self.blocks.iter().filter_map(|&chunk| Some((chunk, chunk.origin?)))
    }

    fn bytes(&self) -> u64 {
        self.blocks.iter().map(|chunk| chunk.bytes).sum()
    }
}

struct Event {
    action: &'static str,
    /// `addr`, or `device_free` for an OOM.
    detail: (&'static str, u64),
    bytes: u64,
    stack: StackId,
    seconds: f64,
}

pub fn pytorch(report: &Report) -> Result<Vec<u8>, String> {
    let mut segments = Vec::new();
    for (device, pool) in pools(report)? {
        segments.extend(segments_of(device, pool)?);
    }
    let devices = segments.iter().map(|segment| segment.device).chain(report.device).max().unwrap_or(0);
    if devices >= MOST_DEVICES {
        return Err(format!("the report is damaged: it has a GPU {devices}"));
    }
    Ok(Pickle::of(|out| {
        out.dict(|out| {
            out.text("segments").list(&segments, |out, segment| write_segment(out, report, segment));
            out.text("device_traces").list(0..=devices, |out, device| {
                out.list(trace(report, &segments, device), |out, event| write_event(out, report, &event));
            });
        })
    }))
}

/// PyTorch's own snapshot leaves out the regions that are in no pool, so they are given only where there is no pool.
fn pools(report: &Report) -> Result<Vec<(u32, &Pool)>, String> {
    let refusal = |why: &str| Err(format!("{why}, so it makes no PyTorch snapshot; try --format pprof or html"));
    if report.host.is_some() {
        return refusal(&format!("a {} report is on host RAM and lists no chunks of a GPU", report.trigger.name()));
    }
    let all = || report.devices.iter().flat_map(|device| device.pools.iter().map(|pool| (device.index, pool)));
    let has_pools = all().any(|(_, pool)| !pool.is_unpooled() && !pool.chunks.is_empty());
    let is_wanted = |pool: &Pool| !pool.is_async && !pool.chunks.is_empty() && pool.is_unpooled() != has_pools;
    let bytes = |test: &dyn Fn(&Pool) -> bool| -> u64 {
        all().filter(|(_, pool)| test(pool)).flat_map(|(_, pool)| &pool.chunks).map(|chunk| chunk.bytes).sum()
    };
    match (bytes(&is_wanted), bytes(&|pool| pool.is_async)) {
        (0, 0) => refusal("the process held no GPU memory at this report"),
        (wanted, unplaced) if unplaced > wanted => {
            refusal("the memory is in a pool of cudaMallocAsync, whose segments the driver does not show")
        }
        _ => Ok(all().filter(|(_, pool)| is_wanted(pool)).collect()),
    }
}

fn segments_of(device: u32, pool: &Pool) -> Result<Vec<Segment<'_>>, String> {
    // A chunk whose region was not seen is a segment of its own, as it is in the pool's reserved bytes.
    let groups = pool.chunks.chunk_by(|a, b| a.region.is_some() && a.region == b.region);
    let mut segments = Vec::new();
    for blocks in groups {
        let no_address = "a CUDA array or unmapped memory has no address, which a snapshot needs; try --format pprof";
        let origin = blocks[0].region.map(|region| pool.regions[region].origin);
        let address = blocks[0].address.ok_or(no_address)?;
        segments.push(Segment { device, address, origin, blocks: blocks.iter().collect() });
    }
    Ok(segments)
}

fn requested(chunk: &Chunk) -> u64 {
    chunk.origin.map_or(0, |_| chunk.requested_bytes.unwrap_or(chunk.bytes))
}

/// What was freed is not in a report, so this is the making of what is still there, and then the OOM.
fn trace(report: &Report, segments: &[Segment], device: u32) -> Vec<Event> {
    let mut events = Vec::new();
    for segment in segments.iter().filter(|segment| segment.device == device) {
        let event = |action, address, bytes, Origin { stack, seconds, .. }| {
            // Chunks are timed by a coarser clock than regions.
            let seconds = segment.origin.map_or(seconds, |region| region.seconds.max(seconds));
            Event { action, detail: ("addr", address), bytes, stack, seconds }
        };
        events.extend(segment.origin.map(|origin| event("segment_alloc", segment.address, segment.bytes(), origin)));
        let allocs = segment.live().filter_map(|(it, origin)| Some(event("alloc", it.address?, requested(it), origin)));
        events.extend(allocs);
    }
    events.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    events.extend(oom(report, device));
    events
}

fn oom(report: &Report, device: u32) -> Option<Event> {
    let request = report.request.as_ref().filter(|it| (it.memory, it.device) == (MemoryKind::Device, Some(device)))?;
    let detail = ("device_free", report.devices.iter().find(|it| it.index == device)?.ledger.free_bytes?);
    Some(Event { action: "oom", detail, bytes: request.bytes?, stack: request.stack, seconds: report.seconds })
}

fn write_segment(out: &mut Pickle, report: &Report, segment: &Segment) {
    let live = segment.live().map(|(chunk, _)| chunk.bytes).sum();
    out.dict(|out| {
        out.text("device").number(segment.device.into()).text("address").number(segment.address);
        out.text("total_size").number(segment.bytes()).text("stream").number(0);
        out.text("allocated_size").number(live).text("active_size").number(live);
        out.text("requested_size").number(segment.blocks.iter().map(|chunk| requested(chunk)).sum());
        write_frames(out, report, segment.origin.map(|origin| origin.stack));
        out.text("blocks").list(&segment.blocks, |out, chunk| {
            out.dict(|out| {
                out.text("address").number(chunk.address.unwrap_or(0)).text("size").number(chunk.bytes);
                out.text("requested_size").number(requested(chunk));
                out.text("state").text(if chunk.origin.is_some() { "active_allocated" } else { "inactive" });
                write_frames(out, report, chunk.origin.map(|origin| origin.stack));
            })
        });
    });
}

fn write_event(out: &mut Pickle, report: &Report, event: &Event) {
    let microseconds = report.unix_time_ms as f64 * 1e3 - (report.seconds - event.seconds) * 1e6;
    out.dict(|out| {
        out.text("action").text(event.action).text(event.detail.0).number(event.detail.1);
        out.text("size").number(event.bytes).text("stream").number(0).text("time_us").number(microseconds as u64);
        write_frames(out, report, Some(event.stack));
    });
}

fn write_frames(out: &mut Pickle, report: &Report, stack: Option<StackId>) {
    out.text("frames").shared(Shared::Stack(stack), |out| {
        out.list(stack.into_iter().flat_map(|stack| calls::of_stack(report, stack)), |out, call| {
            out.shared(Shared::Frame(call.clone()), |out| {
                out.dict(|out| {
                    out.text("name").text(&call.function).text("filename").text(&call.file);
                    out.text("line").number(call.line.into());
                })
            })
        })
    });
}
