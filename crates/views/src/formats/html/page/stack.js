// A stack, innermost frame first.

const FRAMES_IN_A_TIP = 5;

function frameLine(view, stack, id, key) {
  const frame = view.frames[id];
  return h(id === stack.location ? "li.own" : "li", frame[key], frame.source && h("code", frame.source));
}

/** The frames that say most, which are Python's if it has any. */
function mainFrames(stack) {
  return stack.python.length ? stack.python : stack.native;
}

/** The innermost frame, and a few from the job's own line outwards. */
function shortStack(view, id) {
  const stack = view.stacks[id];
  const frames = mainFrames(stack);
  const own = Math.max(0, frames.indexOf(stack.location));
  const lines = (from, to) => frames.slice(from, to).map((frame) => frameLine(view, stack, frame, "place"));
  const skipped = (count) => count > 0 && h("li.note", `... ${counted(count, "frame")}`);
  return h(
    "ol.frames",
    stack.op && h("li", `in the op ${stack.op}`),
    own > 0 && [lines(0, 1), skipped(own - 1)],
    lines(own, own + FRAMES_IN_A_TIP),
    skipped(frames.length - own - FRAMES_IN_A_TIP),
  );
}

function wholeStack(view, id) {
  const stack = view.stacks[id];
  const list = (frames) => h("ol.frames", frames.map((frame) => frameLine(view, stack, frame, "full_place")));
  const title = `Native frames${stack.native_is_sample ? ", as first seen under these lines" : ""}`;
  return [
    stack.op && note(`In the op ${stack.op}`),
    mainFrames(stack).length ? list(mainFrames(stack)) : note("No frames were captured."),
    stack.python.length > 0 && stack.native.length > 0 && h("details", h("summary", title), list(stack.native)),
  ];
}
