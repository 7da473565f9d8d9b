// A stack, innermost frame first.

const FRAMES_IN_A_TIP = 6;

function frameLine(view, stack, id, key) {
  const frame = view.frames[id];
  return h(id === stack.location ? "li.own" : "li", frame[key], frame.source && h("code", frame.source));
}

/** The frames that say most, which are Python's if it has any. */
function mainFrames(stack) {
  return stack.python.length ? stack.python : stack.native;
}

/** A few frames, of which one is the job's own line. */
function shortStack(view, id) {
  const stack = view.stacks[id];
  const frames = mainFrames(stack);
  const first = Math.max(0, frames.indexOf(stack.location) - 2);
  const left = frames.length - first - FRAMES_IN_A_TIP;
  return h(
    "ol.frames",
    stack.op && h("li", `in the op ${stack.op}`),
    first > 0 && h("li.note", counted(first, "inner frame")),
    frames.slice(first, first + FRAMES_IN_A_TIP).map((frame) => frameLine(view, stack, frame, "place")),
    left > 0 && h("li.note", counted(left, "outer frame")),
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
